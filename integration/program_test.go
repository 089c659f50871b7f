package integration

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/integration/testenv"
)

// programs is the directory into which TestMain builds tierlog and peakrss.
var programs string //nolint:gochecknoglobals // TestMain has no other way to reach the tests.

// TestMain builds the program as users get it, without the race detector,
// which would swamp the figures for memory.
func TestMain(m *testing.M) {
	// Parallel tests cannot use t.Setenv. These keep an SDK in this process from
	// the developer's AWS files and from instance metadata.
	err := errors.Join(
		os.Setenv("AWS_CONFIG_FILE", os.DevNull),
		os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull),
		os.Setenv("AWS_EC2_METADATA_DISABLED", "true"),
	)
	if err != nil {
		log.Fatal(err)
	}
	programs, err = os.MkdirTemp("", "tierlog-programs")
	if err != nil {
		log.Fatal(err)
	}
	build := exec.Command("go", "build", "-o", programs, "../cmd/tierlog", "../integration/testenv/peakrss")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	status := 1
	if output, err := build.CombinedOutput(); err != nil {
		log.Printf("%s: %v\n%s", build, err, output)
	} else {
		status = m.Run()
	}
	_ = os.RemoveAll(programs)
	os.Exit(status)
}

// tierlog returns a command that sees env and none of the developer's settings.
func tierlog(env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(programs, "tierlog"), args...)
	cmd.Env = append([]string{"HOME=" + programs, "AWS_EC2_METADATA_DISABLED=true"}, env...)
	return cmd
}

// outcome is what a finished command left.
type outcome struct {
	command        string
	status         int
	stdout, stderr string
}

func (o outcome) String() string {
	return fmt.Sprintf("%s\nexit status %d\nstdout: %.1000s\nstderr: %.2000s", o.command, o.status, o.stdout, o.stderr)
}

// run runs cmd to its end, and collects its stdout unless cmd directs it elsewhere.
func run(t testing.TB, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	cmd.Stderr = &stderr
	status := testenv.StartProcess(t, cmd).Wait()
	return outcome{strings.Join(cmd.Args, " "), status, stdout.String(), stderr.String()}
}

// succeed runs cmd, requires exit status 0, and returns its stdout.
func succeed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	result := run(t, cmd)
	if result.status != 0 {
		t.Fatal(result)
	}
	return result.stdout
}

// killWhen starts cmd, and kills it as soon as moment reports true. It reports
// whether the kill landed: nothing can hold up a file system, so a program that
// only writes files may finish first.
func killWhen(t testing.TB, cmd *exec.Cmd, moment func() bool) bool {
	t.Helper()
	process := testenv.StartProcess(t, cmd)
	for process.Running() && !moment() {
		time.Sleep(100 * time.Microsecond)
	}
	process.Kill()
	status := process.Wait()
	if status > 0 {
		t.Fatalf("%s: exit status %d", cmd, status)
	}
	return status == -1
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
