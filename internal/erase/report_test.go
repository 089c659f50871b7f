package erase

import (
	"errors"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/recordkeys"
	"github.com/tierlog/tierlog/tier"
)

func TestWhatAnEraseDidNotReachDecidesItsStatus(t *testing.T) {
	for words, c := range map[string]struct {
		partition tier.ErasedPartition
		want      exit.Status
	}{
		"the brokers' own copies": {tier.ErasedPartition{}, exit.Done},
		"was deleted whole":       {tier.ErasedPartition{DeletedKept: []string{"replaced/a"}}, exit.Done},
		"gap 5-9 was not":         {tier.ErasedPartition{Gaps: []tier.Gap{{From: 5, To: 10}}}, exit.Partial},
		"noncurrent versions":     {tier.ErasedPartition{Versioned: true}, exit.Partial},
		"is not finished: denied": {tier.ErasedPartition{Err: errors.New("denied")}, exit.Partial},
		"is not finished":         {tier.ErasedPartition{Err: record.ErrCorrupt}, exit.Corrupt},
	} {
		warnings, status := NewReport(tier.EraseReport{Partitions: []tier.ErasedPartition{c.partition}}, &recordkeys.Keys{}, false).Warnings()
		if text := errors.Join(warnings...).Error(); status != c.want || !strings.Contains(text, words) {
			t.Errorf("got status %d and %q, want %d and %q", status, text, c.want, words)
		}
	}
}
