package config_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEverySnippetOfTheLibraryPageIsAnExampleOrRuns(t *testing.T) {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	examples := strings.ReplaceAll(read("example_test.go"), "\n\t", "\n")
	snippets := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../docs/library.md"), -1)
	if len(snippets) == 0 {
		t.Fatal("found no snippet")
	}
	for _, match := range snippets {
		if snippet := match[1]; strings.HasPrefix(snippet, "package main") {
			if got := runProgram(t, snippet); got != "0 hello <nil>\n" {
				t.Errorf("the program printed %q", got)
			}
		} else if !strings.Contains(examples, snippet) {
			t.Errorf("example_test.go lacks this snippet:\n%s", snippet)
		}
	}
}

func runProgram(t *testing.T, source string) string {
	t.Helper()
	dir := t.TempDir()
	file, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "program")
	if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, file).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	cmd := exec.CommandContext(t.Context(), program)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}
