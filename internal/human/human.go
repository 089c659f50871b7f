// Package human formats sizes, counts, offsets and lists for messages and tables.
package human

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/tier"
)

// Size gives "1.5 MiB".
func Size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// Count gives "1 extent" or "1,200 extents".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

// Offsets shows [from, to) as its first and its last offset.
func Offsets(from, to int64) string {
	if to <= from {
		return "-"
	}
	return fmt.Sprintf("%d-%d", from, to-1)
}

// Ranges lists the offsets of the first few gaps, or other ranges.
func Ranges[R tier.Gap | tier.OffsetRange](all []R) string {
	ranges := make([]string, len(all))
	for i, r := range all {
		gap := tier.Gap(r)
		ranges[i] = Offsets(gap.From, gap.To)
	}
	return SomeOf(ranges)
}

// Timestamp shows a record's timestamp in a form that --time reads.
func Timestamp(millis int64) string {
	if millis < 0 {
		return "-"
	}
	return time.UnixMilli(millis).UTC().Format(time.RFC3339)
}

// SomeOf lists the first few names, so that a message stays short.
func SomeOf(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Age gives a duration in its two largest units, such as 3d4h or 12m.
func Age(d time.Duration) string {
	units := []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}}
	for i, unit := range units[:len(units)-1] {
		if d < unit.length {
			continue
		}
		text := fmt.Sprintf("%d%s", int64(d/unit.length), unit.name)
		if rest := int64(d % unit.length / units[i+1].length); rest > 0 {
			text += fmt.Sprintf("%d%s", rest, units[i+1].name)
		}
		return text
	}
	return d.Round(time.Millisecond).String()
}

// Table aligns rows under their header, and leaves out a column that is
// empty in every row. Without rows it is empty.
func Table(header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	used := make([]bool, len(header))
	for _, row := range rows {
		for i, cell := range row {
			used[i] = used[i] || cell != ""
		}
	}
	var aligned, out strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{header}, rows...) {
		for i, cell := range row {
			if used[i] {
				fmt.Fprint(table, cell, "\t")
			}
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // a strings.Builder does not fail
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(&out, strings.TrimRight(line, " \n"))
	}
	return out.String()
}
