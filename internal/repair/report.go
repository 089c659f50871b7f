// Package repair words the report of tierlog repair, and decides its exit status.
package repair

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// Report is tier.RepairReport as the command prints it.
type Report struct {
	DryRun     bool                 `json:"dryRun"`
	Findings   []tier.RepairFinding `json:"findings"`
	Partitions []Partition          `json:"partitions"`
	Unknown    []string             `json:"unknown"`

	withLogDirs bool
}

// Partition adds the text of the error, for JSON.
type Partition struct {
	tier.RepairedPartition
	Error string `json:"error,omitempty"`
}

// NewReport returns the report of a repair that had the given options.
func NewReport(done tier.RepairReport, opts tier.RepairOptions) *Report {
	r := &Report{DryRun: opts.DryRun, Findings: done.Findings, Partitions: []Partition{}, Unknown: done.Unknown, withLogDirs: opts.Sources != nil}
	for _, p := range done.Partitions {
		partition := Partition{RepairedPartition: p}
		if p.Err != nil {
			partition.Error = p.Err.Error()
		}
		r.Partitions = append(r.Partitions, partition)
	}
	return r
}

// Status is Partial if records turned out to be lost, or if work is left.
func (r *Report) Status() exit.Status {
	if r.failures() > 0 && len(r.Findings) == 0 && !slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.Changed }) {
		return exit.Failed
	}
	for _, p := range r.Partitions {
		unfilled := r.withLogDirs && len(p.Gaps) > 0
		if p.Err != nil || len(p.NewGaps)+len(p.SupersededGaps)+len(p.BeforeStart)+p.Deferred > 0 || p.Emptied || unfilled {
			return exit.Partial
		}
	}
	return exit.Done
}

// Text is Tables and the totals.
func (r *Report) Text() string { return r.Tables() + r.totals() }

// Tables lists the objects that were wrong, and what each partition got back.
func (r *Report) Tables() string {
	findings := slices.Clone(r.Findings)
	var partitions [][]string
	for _, p := range r.Partitions {
		findings = append(findings, p.Findings...)
		if p.Changed {
			partitions = append(partitions, []string{r.name(p), human.Offsets(p.Start, p.End), offsets(p.Recovered), offsets(p.Filled), offsets(p.Gaps), strconv.Itoa(p.Indexes)})
		}
	}
	var objects [][]string
	for _, f := range findings {
		objects = append(objects, []string{f.Key, human.Offsets(f.From, f.To), f.Detail})
	}
	var out strings.Builder
	for _, table := range []string{
		human.Table([]string{"OBJECT", "OFFSETS", "PROBLEM"}, objects),
		human.Table([]string{"PARTITION", "ARCHIVED", "RECOVERED", "FILLED", "GAPS", "NEW INDEXES"}, partitions),
	} {
		if table != "" {
			out.WriteString(table + "\n")
		}
	}
	return out.String()
}

func (r *Report) totals() string {
	isKept := func(f tier.RepairFinding) bool { return f.KeptAs != "" }
	kept := slices.ContainsFunc(r.Findings, isKept)
	var changed int
	var bytesRead int64
	for _, p := range r.Partitions {
		kept, bytesRead = kept || slices.ContainsFunc(p.Findings, isKept), bytesRead+p.BytesRead
		if p.Changed {
			changed++
		}
	}
	var out strings.Builder
	checked := len(r.Partitions) - r.failures()
	fmt.Fprintf(&out, "Checked %d of %s, and read %s of archived records.\n", checked, human.Count(len(r.Partitions), "partition"), human.Size(bytesRead))
	repaired := "the metadata of " + human.Count(changed, "partition") + ", and " + human.Count(len(r.Findings), "other document")
	switch {
	case changed+len(r.Findings) == 0 && r.Status() == exit.Done:
		out.WriteString("Nothing needs repair.\n")
	case changed+len(r.Findings) == 0:
		out.WriteString("Nothing was repaired.\n")
	case r.DryRun:
		fmt.Fprintf(&out, "Would repair %s. This was a dry run, so nothing was changed.\n", repaired)
	case kept:
		fmt.Fprintf(&out, "Repaired %s. What was replaced is kept under replaced/.\n", repaired)
	default:
		fmt.Fprintf(&out, "Repaired %s.\n", repaired)
	}
	return out.String()
}

func (r *Report) failures() (n int) {
	for _, p := range r.Partitions {
		if p.Err != nil {
			n++
		}
	}
	return n
}

// name includes the topic id if the topic has several. The partitions are sorted by topic and id.
func (r *Report) name(p Partition) string {
	first := sort.Search(len(r.Partitions), func(i int) bool { return r.Partitions[i].Topic >= p.Topic })
	end := sort.Search(len(r.Partitions), func(i int) bool { return r.Partitions[i].Topic > p.Topic })
	if r.Partitions[first].TopicID != r.Partitions[end-1].TopicID {
		return fmt.Sprintf("%s (topic id %s)", p.PartitionID, p.TopicID)
	}
	return p.String()
}

func offsets(ranges []tier.OffsetRange) string { return cmp.Or(human.Ranges(ranges), "-") }
