package integration

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// runbook is the tierlog commands of one section of docs/restore.md that have yet to run.
type runbook struct {
	t        *testing.T
	commands []string
	// reassignments are the arguments of its kafka-reassign-partitions.sh commands.
	reassignments []string
	env           []string
	dir           string // stands in for the /tmp of the commands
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
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "tierlog ") {
				r.commands = append(r.commands, strings.ReplaceAll(line, " /tmp/", " ./"))
			} else if args, ok := strings.CutPrefix(line, "kafka-reassign-partitions.sh "); ok {
				r.reassignments = append(r.reassignments, strings.ReplaceAll(args, " /tmp/", " "+r.dir+"/"))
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

// reassign runs Kafka's tool as the runbook says: once to execute, and then to
// verify until the reassignment is complete.
func (r *runbook) reassign(bootstrap string) {
	r.t.Helper()
	tool := func(args string) string {
		return testenv.KafkaTool(r.t, "org.apache.kafka.tools.reassign.ReassignPartitionsCommand", strings.Fields(strings.ReplaceAll(args, `"$BOOTSTRAP"`, bootstrap))...)
	}
	if len(r.reassignments) != 2 {
		r.t.Fatalf("the runbook reassigns with %q", r.reassignments)
	}
	tool(r.reassignments[0])
	testenv.Eventually(r.t, func() error {
		if out := tool(r.reassignments[1]); !strings.Contains(out, "is completed") || strings.Contains(out, "in progress") {
			return errors.New(out)
		}
		return nil
	})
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
