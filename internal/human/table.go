package human

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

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
