package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/testenv"
)

// runbook is the tierlog commands of one section of docs/restore.md that have yet to run.
type runbook struct {
	t        *testing.T
	commands []string
	env      []string
	dir      string // stands in for the /tmp of the commands
}

// readRunbook takes the commands under heading, to be run on a with the given NAME=value variables.
func readRunbook(t *testing.T, heading string, a archive, variables ...string) *runbook {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "restore.md"))
	must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	r := &runbook{t: t, dir: t.TempDir(), env: append(tierlog(a.env).Env, "PATH="+programs, "ARCHIVE="+a.location)}
	r.env = append(r.env, variables...)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", " ")) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "tierlog ") {
				r.commands = append(r.commands, strings.ReplaceAll(line, " /tmp/", " ./"))
			}
		}
	}
	return r
}

// upTo runs the commands before the next "tierlog step", and returns that one.
func (r *runbook) upTo(step string) string {
	r.t.Helper()
	for len(r.commands) > 0 {
		line := r.commands[0]
		r.commands = r.commands[1:]
		if strings.HasPrefix(line, "tierlog "+step+" ") && !strings.Contains(line, "--dry-run") {
			return line
		}
		r.run(line)
	}
	r.t.Fatalf("the runbook does not go on to tierlog %s", step)
	return ""
}

// finish runs the commands that are left.
func (r *runbook) finish() {
	r.t.Helper()
	for _, line := range r.commands {
		r.run(line)
	}
	r.commands = nil
}

func (r *runbook) run(line string, variables ...string) {
	r.t.Helper()
	succeed(r.t, r.command(line, variables...))
}

func (r *runbook) command(line string, variables ...string) *exec.Cmd {
	cmd := exec.Command("sh", "-uc", "exec "+line)
	cmd.Dir, cmd.Env = r.dir, slices.Concat(r.env, variables)
	return cmd
}
