package exit

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

func TestStatusOfSeesThroughWrapping(t *testing.T) {
	for err, want := range map[error]Status{
		errors.New("refused"):                  1,
		Usagef("--topic is required"):          2,
		Usagef("--key: %w", record.ErrCorrupt): 2,
		record.ErrCorrupt:                      4,
	} {
		if got := StatusOf(fmt.Errorf("orders-0: %w", err)); got != want {
			t.Errorf("%v: got %d, want %d", err, got, want)
		}
	}
}
