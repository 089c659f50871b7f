package offload

import (
	"fmt"
	"strings"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/tiering"
	"github.com/tierlog/tierlog/tier"
)

// Summary says what a pass did, in a few lines, however many partitions there are.
func (j Job) Summary(report tier.OffloadReport, location string) string {
	opts := j.Offload
	var (
		records                            int64
		archived, current                  int
		unrolled, failed, reasons, oldGaps []string
		waiting                            = map[string][]string{}
	)
	for _, p := range report.Partitions {
		name := p.String()
		records += p.Records
		if p.Extents > 0 {
			archived++
		}
		if len(p.Gaps) > 0 && len(p.NewGaps) == 0 {
			oldGaps = append(oldGaps, name)
		}
		if j.Cluster != nil && p.Waiting == "" && p.LagOffsets > 0 {
			p.Waiting = fmt.Sprintf("new records are not archived until they have waited %s; --max-lag 0s archives them now", opts.MaxLag)
		}
		switch {
		case p.Err != nil:
			failed = append(failed, name)
		case p.Waiting != "":
			if waiting[p.Waiting] == nil {
				reasons = append(reasons, p.Waiting)
			}
			waiting[p.Waiting] = append(waiting[p.Waiting], name)
		case p.Extents > 0, p.Deleted:
		case p.End > p.Start:
			current++
		default:
			unrolled = append(unrolled, name)
		}
	}

	var out strings.Builder
	if archived > 0 {
		verb := "Archived"
		if opts.DryRun {
			verb = "Would archive"
		}
		fmt.Fprintf(&out, "%s %s (%s, %s) from %s to %s.\n", verb, human.Count(records, "record"),
			human.Size(report.Bytes), human.Count(report.Extents, "extent"), human.Count(archived, "partition"), location)
	}
	if current > 0 && j.Cluster != nil {
		fmt.Fprintf(&out, "Nothing new in %s.\n", human.Count(current, "partition"))
	} else if current > 0 {
		fmt.Fprintf(&out, "Nothing new in %s: every rolled segment is already archived.\n", human.Count(current, "partition"))
	}
	if len(unrolled) > 0 && (opts.Active && opts.MaxLag == 0 || j.Cluster != nil) {
		fmt.Fprintf(&out, "No records yet in %s.\n", human.SomeOf(unrolled))
	} else if len(unrolled) > 0 {
		fmt.Fprintf(&out, "Nothing has rolled yet in %s.\n", human.SomeOf(unrolled))
		fmt.Fprintln(&out, "Kafka rolls a segment at segment.bytes (1 GiB by default), or on the first write after segment.ms (7 days).")
		fmt.Fprintln(&out, "To archive the active segment too, use --max-lag 0s.")
	}
	if archived == 0 && report.WithoutBroker() > 0 {
		fmt.Fprintln(&out, "No running broker is using the log directory. If the broker is up, this is a copy or an old disk: check it against log.dirs.")
	}
	for _, reason := range reasons {
		fmt.Fprintf(&out, "Waiting in %s: %s.\n", human.SomeOf(waiting[reason]), reason)
	}
	if len(oldGaps) > 0 {
		fmt.Fprintf(&out, "Earlier gaps remain in %s: tierlog status gives the offsets.\n", human.SomeOf(oldGaps))
	}
	if len(failed) > 0 {
		fmt.Fprintf(&out, "%s failed: %s.\n", human.Count(len(failed), "partition"), human.SomeOf(failed))
	}
	return out.String()
}

// TrimSummary is a line about the trims, or empty if there were none.
func TrimSummary(trims []tiering.Change, dryRun bool) string {
	if len(trims) == 0 {
		return ""
	}
	verb, offsets := "Trimmed", int64(0)
	if dryRun {
		verb = "Would trim"
	}
	for _, trim := range trims {
		offsets += trim.To - trim.From
	}
	return fmt.Sprintf("%s %s from the brokers, in %s.\n", verb, human.Count(offsets, "offset"), human.Count(len(trims), "partition"))
}
