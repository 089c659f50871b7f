package main

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/status"
)

const (
	// screenWidth bounds a problem's lines, so that all kinds together fit on a screen of 24.
	screenWidth = 80
	// mostRows is the length of a table that nobody asked to see in full.
	mostRows = 20
)

// problemWording is a kind of problem in a table's cell, and as a heading.
type problemWording struct{ label, heading string }

func wordingOf(kind status.ProblemKind) problemWording {
	return map[status.ProblemKind]problemWording{
		status.AtRisk:        {"at risk", "Retention could soon delete unarchived records"},
		status.HasGap:        {"gap", "Gap: records are missing from the archive"},
		status.Unreadable:    {"unreadable", "Could not be read"},
		status.Unlisted:      {"unlisted", "Partitions may have been overlooked"},
		status.Diverged:      {"diverged", "Differs from the cluster, as after an unclean election"},
		status.NeverArchived: {"never archived", "Never archived"},
		status.BeginsLate:    {"begins late", "The cluster has offsets below the archive's start"},
		status.Lagging:       {"lagging", "Records have waited too long for an upload"},
	}[kind]
}

func (c *statusCommand) summaryText(report status.Report) string {
	s := report.Summary
	text := headline(s) + problemLines(s.Problems) + "\n" + factLines(s, time.Now())
	if steps := c.nextSteps(s); steps != "" {
		text += "\nNext:\n" + steps
	}
	switch partitions := status.WorstFirst(report.Partitions); {
	case len(partitions) == 0:
	case len(partitions) <= mostRows || c.options.Topic != "":
		text += "\n" + c.partitionTable(partitions, report.TopicsHidden)
	default:
		text += "\n" + topicTable(partitions)
	}
	return text + c.retentionText(report)
}

func headline(s *status.Summary) string {
	all := human.Count(s.Partitions, "partition") + " in " + human.Count(s.Topics, "topic")
	switch {
	case s.Health == status.Healthy:
		return "Healthy: no problem in " + all + ".\n"
	case s.Health == status.Incomplete && s.Partitions == 0:
		return "NOTHING WAS CHECKED: no partition was found.\n"
	case s.Health == status.Incomplete && s.LagChecked == 0:
		return "Lag was NOT CHECKED. No other problem in " + all + ".\n"
	case s.Health == status.Incomplete:
		return "NOT FULLY CHECKED. No problem found in " + all + ".\n"
	case s.WithProblems == 0:
		return "NOT HEALTHY: not everything could be read.\n"
	}
	return fmt.Sprintf("NOT HEALTHY: problems in %s of %s.\n", humanize.Comma(int64(s.WithProblems)), all)
}

// problemLines gives each kind a heading and a line of cases. An error may take two lines' width.
func problemLines(problems []status.Problem) string {
	const indent = "    "
	var out strings.Builder
	for _, p := range problems {
		noun, width := "partition", screenWidth-len(indent)
		if p.Kind == status.Unlisted {
			noun = "error"
		}
		if p.Kind == status.Unlisted || p.Kind == status.Unreadable {
			width += screenWidth
		}
		fmt.Fprintf(&out, "- %s (%s):\n%s%s\n", wordingOf(p.Kind).heading, human.Count(p.Count, noun), indent, casesWithin(p, width))
	}
	return out.String()
}

// casesWithin names as many cases as fit, and at least one.
func casesWithin(p status.Problem, width int) (line string) {
	var names []string
	for i, c := range p.Worst {
		name := c.Partition + c.Detail
		if c.Partition != "" && c.Detail != "" {
			name = c.Partition + " (" + c.Detail + ")"
		}
		names = append(names, strings.Join(strings.FieldsFunc(name, unicode.IsControl), " "))
		list, more := strings.Join(names, ", "), ""
		if rest := p.Count - len(names); rest > 0 {
			more = " and " + humanize.Comma(int64(rest)) + " more"
		}
		if i > 0 && len(list+more) > width {
			break
		}
		line = shorten(list, width-len(more)) + more
	}
	return line
}

// shorten cuts out the middle, since a partition's number and an error's cause come last.
func shorten(text string, width int) string {
	runes, kept := []rune(text), width-len("...")
	if len(runes) <= width {
		return text
	}
	return string(runes[:kept/2]) + "..." + string(runes[len(runes)-(kept-kept/2):])
}

func factLines(s *status.Summary, now time.Time) string {
	var out strings.Builder
	fact := func(name, text string) { fmt.Fprintf(&out, "%-13s%s\n", name+":", text) }
	ago := func(t time.Time) string { return human.Age(max(now.Sub(t), time.Second).Round(time.Second)) + " ago" }
	fact("At risk", riskText(s))
	if s.LastUpload.IsZero() {
		fact("Last upload", "none")
	} else {
		fact("Last upload", ago(s.LastUpload)+", at "+human.Timestamp(s.LastUpload.UnixMilli()))
	}
	if s.NewestSnapshot.IsZero() {
		fact("Snapshot", "none found; sidecar and offload save them with --bootstrap-server")
	} else {
		fact("Snapshot", ago(s.NewestSnapshot)+" (saved only when something has changed)")
	}
	if s.GapOffsets == 0 {
		fact("Gaps", "none found")
	} else {
		fact("Gaps", human.Count(s.GapOffsets, "offset"))
	}
	for _, unchecked := range s.NotChecked {
		fact("Not checked", unchecked)
	}
	if s.NotInCluster > 0 {
		fact("Note", human.Count(s.NotInCluster, "partition")+" not in the cluster: deleted, or hidden from this user")
	}
	if s.Compacted > 0 {
		fact("Note", human.Count(s.Compacted, "partition")+" compacted before the upload: a tombstone may be missing")
	}
	return out.String()
}

func riskText(s *status.Summary) string {
	waiting := "unarchived records in " + human.Count(s.Waiting, "partition")
	switch {
	case s.LagChecked == 0:
		return "not known"
	case s.Waiting == 0:
		return "no record is waiting in the " + human.Count(s.LagChecked, "partition") + " checked"
	case s.FirstLoss != nil:
		return fmt.Sprintf("%s; without an upload, retention could reach %s %s", waiting, s.FirstLoss.Partition, status.When(status.Duration(s.FirstLoss.Seconds)))
	case s.RiskUnknown > 0:
		return waiting + "; how soon is not known"
	}
	return waiting + ", which retention does not delete"
}
