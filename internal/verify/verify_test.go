package verify

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tierlog/tierlog/tier"
)

func TestPartitionsThatFailAlikeShareAWarning(t *testing.T) {
	var r Report
	for number, cause := range []string{"down", "denied", "down"} {
		id := tier.PartitionID{Topic: "t", Partition: int32(number)}
		r.Partitions = append(r.Partitions, Partition{tier.VerifiedPartition{PartitionID: id, Err: errors.New(cause)}, cause})
	}
	const want = "[t-0, t-2 could not be completely checked: down t-1 could not be completely checked: denied]"
	if got := fmt.Sprint(r.Warnings()); got != want {
		t.Errorf("got %s", got)
	}
}
