package main

import (
	"encoding/json"
	"io"

	"github.com/tierlog/tierlog/internal/human"
)

// printReport prints a command's report for --json, or else its text.
func printReport[R any](w io.Writer, asJSON bool, report R, text func(R) string) error {
	if asJSON {
		return printJSON(w, report)
	}
	_, err := io.WriteString(w, text(report))
	return err
}

// printJSON prints a command's report for --json.
func printJSON(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

func printTable(w io.Writer, header []string, rows [][]string) error {
	_, err := io.WriteString(w, human.Table(header, rows))
	return err
}
