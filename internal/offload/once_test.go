package offload

import (
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
)

func TestAPartitionWithSeveralRisksReportsEach(t *testing.T) {
	findings := Findings(tier.PartitionReport{Diverged: true, AtRisk: true})
	if len(findings) != 2 || !findings[0].Recurring || !findings[1].Recurring {
		t.Errorf("got %v, want two recurring findings", findings)
	}
}

func TestOnlyFindingsOfUnarchivedRecordsChangeTheExitStatus(t *testing.T) {
	for words, c := range map[string]struct {
		report tier.PartitionReport
		status exit.Status
	}{
		"rescued":            {tier.PartitionReport{Rescued: true}, exit.Done},
		"superseded":         {tier.PartitionReport{Superseded: true}, exit.Done},
		"(2 transactions)":   {tier.PartitionReport{InDoubt: 2}, exit.Done},
		"(from offset 7)":    {tier.PartitionReport{BeganAt: 7}, exit.Done},
		"could soon delete":  {tier.PartitionReport{AtRisk: true}, exit.Done},
		"(offsets 0-6)":      {tier.PartitionReport{BeganAt: 7, BeganLate: true}, exit.Partial},
		"(offsets 3-4): new": {tier.PartitionReport{NewGaps: []tier.Gap{{From: 3, To: 5}}}, exit.Partial},
		"--remove-history":   {tier.PartitionReport{Removed: true}, exit.Partial},
		"a later leader":     {tier.PartitionReport{Diverged: true}, exit.Partial},
		"high watermark":     {tier.PartitionReport{PastWatermark: tier.OffsetRange{To: 1}}, exit.Partial},
	} {
		lines, status := Result{Report: tier.OffloadReport{Partitions: []tier.PartitionReport{c.report}}}.Messages()
		if status != c.status || len(lines) != 1 || !strings.Contains(lines[0], words) {
			t.Errorf("%s: got %q and %v, want %v", words, lines, status, c.status)
		}
	}
}

func TestEveryGapIsListedButACommonWarningIsOneLine(t *testing.T) {
	p := tier.PartitionReport{AtRisk: true, NewGaps: []tier.Gap{{From: 3, To: 5}}}
	lines, _ := Result{Report: tier.OffloadReport{Partitions: slices.Repeat([]tier.PartitionReport{p}, 20)}}.Messages()
	if len(lines) != 21 {
		t.Errorf("got %d lines: %q", len(lines), lines)
	}
}
