// Package api holds the test that keeps the library's exported API as
// docs/api.txt promises it.
package api

import (
	"bytes"
	"encoding/json"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

const (
	module     = "github.com/tierlog/tierlog/"
	addCommand = "UPDATE_API=1 go test ./integration/api"
)

func TestTheExportedAPIIsThePromisedOne(t *testing.T) {
	path := filepath.Join(testenv.Root(t), "docs", "api.txt")
	data, err := os.ReadFile(path)
	must(t, err)
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	exported := list(publicPackages(t))

	if broken := without(promised, exported); len(broken) > 0 {
		t.Errorf("docs/api.txt promises these, but they are gone or have changed:\n%s\n"+
			"Put them back, and add new names beside them. Only a line that no release has had may be deleted, by hand.",
			strings.Join(broken, "\n"))
	}
	added := without(exported, promised)
	switch {
	case len(added) == 0:
	case os.Getenv("UPDATE_API") == "":
		t.Errorf("these are exported, but not in docs/api.txt:\n%s\nUnexport them, or promise them for good with: %s",
			strings.Join(added, "\n"), addCommand)
	case !t.Failed():
		must(t, os.WriteFile(path, []byte(strings.Join(exported, "\n")+"\n"), 0o644))
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// publicPackages loads every package that another module can import, but for the test rigs.
func publicPackages(t *testing.T) []*types.Package {
	t.Helper()
	var paths []string
	for _, p := range goList(t, "-e", "-find", "./...") {
		// Reading the directory makes a change in it void this test's cached result.
		_, err := os.ReadDir(p.Dir)
		must(t, err)
		if p.Name != "main" && len(p.GoFiles) > 0 && !isInternal(p.ImportPath) && !isTestRig(p.ImportPath) {
			paths = append(paths, p.ImportPath)
		}
	}
	args := []string{"-export", "-json=Export"}
	// Built as this test was, the packages are in the build cache already.
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	exports := map[string]string{}
	for _, p := range goList(t, append(args, paths...)...) {
		exports[p.ImportPath] = p.Export
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var packages []*types.Package
	for _, path := range paths {
		p, err := loader.Import(path)
		must(t, err)
		packages = append(packages, p)
	}
	return packages
}

type listed struct {
	ImportPath, Name, Dir, Export string
	GoFiles                       []string
}

func goList(t *testing.T, args ...string) (packages []listed) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-json=ImportPath,Name,Dir,GoFiles"}, args...)...)
	cmd.Dir, cmd.Stderr = testenv.Root(t), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	for d := json.NewDecoder(bytes.NewReader(out)); d.More(); {
		var p listed
		must(t, d.Decode(&p))
		packages = append(packages, p)
	}
	return packages
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
