package main

import (
	"encoding/json"
	"io"

	"github.com/tierlog/tierlog/internal/human"
)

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
