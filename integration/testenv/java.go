package testenv

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// JavaCommand returns a command that runs a class of Kafka's, or of
// scripts/kafka, in a JVM tuned for a short life on a small machine.
func JavaCommand(t testing.TB, class string, args ...string) *exec.Cmd {
	t.Helper()
	return javaCommand(t, nil, class, args...)
}

func javaCommand(t testing.TB, tuning []string, class string, args ...string) *exec.Cmd {
	t.Helper()
	if tuning == nil {
		tuning = shortLifeFlags()
		// Tests only run slower without the archive, as does the one that writes it.
		if _, err := os.Stat(classArchive(t)); err == nil {
			tuning = append(tuning, "-XX:SharedArchiveFile="+classArchive(t))
		}
	}
	return javaOn(t, filepath.Join(Tool(t, "kafka"), "*")+string(os.PathListSeparator)+Tool(t, "classes"), tuning, class, args...)
}

// MirrorMakerCommand returns a command that runs MirrorMaker 2, which has jars of its own.
func MirrorMakerCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return javaOn(t, filepath.Join(Tool(t, "mirror"), "*"), shortLifeFlags(), "org.apache.kafka.connect.mirror.MirrorMaker", args...)
}

func javaOn(t testing.TB, classpath string, tuning []string, class string, args ...string) *exec.Cmd {
	cmd := exec.Command("java", slices.Concat(tuning, []string{
		"-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Djava.io.tmpdir=" + t.TempDir(), // The codecs unpack native libraries there.
		"-cp", classpath, class,
	}, args)...)
	dieWithParent(cmd)
	return cmd
}

// shortLifeFlags give up peak speed for a JVM that starts on less CPU.
func shortLifeFlags() []string {
	return []string{
		"-Xmx512m", "-Xms64m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
	}
}

// classArchive returns the path at which "make tools" keeps Kafka's classes
// ready parsed, for the JVM's class data sharing. That halves the CPU time
// that a broker takes to start.
func classArchive(t testing.TB) string {
	return filepath.Join(Root(t), ".tools", "cds", "kafka.jsa")
}

// KafkaTool runs one of Kafka's tools by class name, such as
// org.apache.kafka.tools.DumpLogSegments, and returns its stdout. The tool must succeed.
func KafkaTool(t testing.TB, class string, args ...string) string {
	t.Helper()
	var stdout bytes.Buffer
	cmd := JavaCommand(t, class, args...)
	cmd.Stdout = &stdout
	if status := StartProcess(t, cmd).Wait(); status != 0 {
		t.Fatalf("%s %q: exit status %d\n%s", class, args, status, &stdout)
	}
	return stdout.String()
}

// The isolation levels, as Kafka and tierlog both spell them.
const (
	ReadCommitted   = "read_committed"
	ReadUncommitted = "read_uncommitted"
)

// JavaConsumer is Kafka's own consumer, in one JVM that answers any number of
// questions. Only the test's goroutine may use it.
type JavaConsumer struct {
	t        testing.TB
	requests io.Writer
	answers  *bufio.Reader
	process  *Process
}

// StartJavaConsumer starts a consumer of the cluster at bootstrap. It does not
// wait for the JVM, so calling it early hides the start-up time.
func StartJavaConsumer(t testing.TB, bootstrap string) *JavaConsumer {
	t.Helper()
	cmd := JavaCommand(t, "ReferenceConsumer", bootstrap)
	requests, err := cmd.StdinPipe()
	must(t, err)
	answers, err := cmd.StdoutPipe()
	must(t, err)
	return &JavaConsumer{t: t, requests: requests, answers: bufio.NewReader(answers), process: StartProcess(t, cmd)}
}

// Close ends the JVM before the test does.
func (c *JavaConsumer) Close() { c.process.Kill() }

// Read returns the records of a partition, from its start to its present end.
func (c *JavaConsumer) Read(p Partition, isolation string) []Record {
	c.t.Helper()
	return ParseRecords(c.t, c.ask(fmt.Sprintf("read %s %d %s", p.Topic, p.Number, isolation)))
}

// OffsetForTime returns the first offset whose timestamp is at least millis, or -1.
func (c *JavaConsumer) OffsetForTime(p Partition, millis int64) int64 {
	c.t.Helper()
	answer := c.ask(fmt.Sprintf("seek %s %d %d", p.Topic, p.Number, millis))
	offset, err := strconv.ParseInt(strings.TrimSpace(answer), 10, 64)
	must(c.t, err)
	return offset
}

func (c *JavaConsumer) ask(request string) string {
	c.t.Helper()
	_, err := fmt.Fprintln(c.requests, request)
	must(c.t, err)
	defer time.AfterFunc(patience(5*time.Minute), c.Close).Stop()
	var answer strings.Builder
	for {
		line, err := c.answers.ReadString('\n')
		if err != nil {
			c.t.Fatalf("the Java consumer did not answer %q: %v", request, err)
		}
		if line == "\n" {
			return answer.String()
		}
		answer.WriteString(line)
	}
}
