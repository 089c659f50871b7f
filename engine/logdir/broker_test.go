package logdir

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

const lockVariable = "LOGDIR_TEST_LOCK"

// TestMain lets the test binary stand in for a broker: a process of its own
// that holds the lock as Java does, until its input is closed.
func TestMain(m *testing.M) {
	path := os.Getenv(lockVariable)
	if path == "" {
		os.Exit(m.Run())
	}
	fd, err := unix.Open(path, unix.O_RDWR, 0)
	if err == nil {
		err = unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	}
	fmt.Println(err)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

const (
	idA = "_44BfGYDTNu8KQxTVoGrmQ"
	idB = "r2QUCq5kS6i4kzKvusXm6A"

	watermarkFile = "replication-offset-checkpoint"
	logStartFile  = "log-start-offset-checkpoint"
	cleanerFile   = "cleaner-offset-checkpoint"
	epochFile     = "t-0/leader-epoch-checkpoint"
	idFile        = "t-0/partition.metadata"
)

// broker is a log directory that a test changes as Kafka would, on a clock of its own.
type broker struct {
	t   *testing.T
	dir string
	now time.Time
}

// newBroker has the partition t-0, with segments at 0, 10 and 20, and a high
// watermark of 21 that was written a second after them.
func newBroker(t *testing.T) *broker {
	b := &broker{t: t, dir: t.TempDir(), now: time.Unix(1_700_000_000, 0)}
	b.write(".lock", "")
	b.write("meta.properties", "version=1\ncluster.id=the-cluster\n")
	b.setID(idA)
	b.checkpoint(epochFile, "0 0")
	b.roll(0)
	b.roll(10)
	b.roll(20)
	b.after(time.Second).checkpoint(watermarkFile, "t 0 21")
	return b
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b *broker) path(name string) string { return filepath.Join(b.dir, name) }

func (b *broker) after(d time.Duration) *broker {
	b.now = b.now.Add(d)
	return b
}

func (b *broker) write(name, content string) {
	b.t.Helper()
	temp := b.path(name + ".tmp")
	must(b.t, os.MkdirAll(filepath.Dir(temp), 0o755))
	must(b.t, os.WriteFile(temp, []byte(content), 0o644))
	must(b.t, os.Chtimes(temp, b.now, b.now))
	must(b.t, os.Rename(temp, b.path(name)))
}

func (b *broker) remove(names ...string) {
	for _, name := range names {
		must(b.t, os.RemoveAll(b.path(name)))
	}
}

func (b *broker) checkpoint(name string, entries ...string) {
	b.write(name, fmt.Sprintf("0\n%d\n%s\n", len(entries), strings.Join(entries, "\n")))
}

func (b *broker) setID(id string) { b.write(idFile, "version: 0\ntopic_id: "+id) }

func logName(base int64) string { return fmt.Sprintf("t-0/%020d.log", base) }

func batchAt(t testing.TB, offset int64, value []byte) []byte {
	batch, err := record.AppendBatch(nil, []record.Record{{Value: value}}, record.BatchOptions{BaseOffset: offset})
	must(t, err)
	return batch
}

func (b *broker) roll(base int64) { b.write(logName(base), string(batchAt(b.t, base, []byte("hi")))) }

// start takes the lock, and returns what gives it up.
func (b *broker) start() (stop func()) {
	b.t.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), lockVariable+"="+b.path(".lock"))
	_, err := cmd.StdinPipe()
	must(b.t, err)
	out, err := cmd.StdoutPipe()
	must(b.t, err)
	must(b.t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	b.t.Cleanup(stop)
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "<nil>\n" {
		b.t.Fatalf("take the lock: %s", line)
	}
	return stop
}

func list(t testing.TB, paths ...string) []*Partition {
	t.Helper()
	dirs, err := Open(paths...)
	must(t, err)
	partitions, err := dirs.Partitions(t.Context())
	must(t, err)
	return partitions
}

func (b *broker) partition() *Partition { return list(b.t, b.dir)[0] }

func stateOf(t *testing.T, p *Partition) State {
	t.Helper()
	state, err := p.State(t.Context())
	must(t, err)
	return state
}

// afterListing runs change once, when p's directory has been read for the n-th time.
func afterListing(p *Partition, n int, change func()) {
	p.readDir = func(path string) ([]string, error) {
		names, err := vfs.OS.List(path)
		n--
		if n == 0 {
			change()
		}
		return names, err
	}
}

func bases(state State) (bases []int64) {
	for _, s := range state.Segments {
		bases = append(bases, s.BaseOffset)
	}
	return bases
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, part)
		}
	}
}
