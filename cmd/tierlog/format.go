package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/tier"
)

// printJSON prints a command's report for --json.
func printJSON(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

// printTable aligns rows under their header, and leaves out a column that is
// empty in every row.
func printTable(w io.Writer, header []string, rows [][]string) error {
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
	if err := table.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(&out, strings.TrimRight(line, " \n"))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func formatSize(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// formatCount gives "1 extent" or "1,200 extents".
func formatCount[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

// formatOffsets shows [from, to) as people count: its first and its last offset.
func formatOffsets(from, to int64) string {
	if to <= from {
		return "-"
	}
	return fmt.Sprintf("%d-%d", from, to-1)
}

func formatGaps(gaps []tier.Gap) string {
	ranges := make([]string, len(gaps))
	for i, gap := range gaps {
		ranges[i] = formatOffsets(gap.From, gap.To)
	}
	return someOf(ranges)
}

// formatTimestamp shows a record's timestamp in a form that --time reads.
func formatTimestamp(millis int64) string {
	if millis < 0 {
		return "-"
	}
	return time.UnixMilli(millis).UTC().Format(time.RFC3339)
}

// someOf lists the first few names, so that a message stays short.
func someOf(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
