package benchmarks

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

// BenchmarkTable runs once, whatever b.N is. A missed target shows in the table,
// and is no failure. With BENCH_QUICK set it has only the large transfers to and from the store.
func BenchmarkTable(b *testing.B) {
	r := newRig(b)
	b.Run("store", r.transfers)
	b.Run("link", r.narrowLink)
	b.Run("gateway", r.gateway)
	b.Run("seek", r.seek)
	if !r.quick {
		b.Run("packing", r.packing)
		b.Run("search", r.search)
		b.Run("network", r.network)
		b.Run("proxy", r.proxy)
		b.Run("records", r.restoreRecords)
		b.Run("sidecar", r.sidecar)
		b.Run("append", r.appends)
		b.Run("scaling", r.scaling)
	}
	r.report.finish(b, os.Getenv("UPDATE_DOCS") != "" && !r.quick)
}

// rig is what all rows share.
type rig struct {
	quick bool
	// size is what each side moves in each of the rounds.
	size     int64
	rounds   int
	programs string
	workload *bench.Workload
	minio    *testenv.MinIO
	direct   route
	distant  route
	report   report
}

// route is a way to the store, and the processes on it.
type route struct {
	name, endpoint string
	processes      processes
}

type processes map[string]*testenv.Process

func newRig(b *testing.B) *rig {
	r := &rig{quick: os.Getenv("BENCH_QUICK") != "", size: 2 * gib, rounds: 5, programs: b.TempDir(), minio: testenv.StartMinIO(b)}
	if r.quick {
		r.size, r.rounds = gib, 3
	}
	build := exec.Command("go", "build", "-o", r.programs, "../cmd/tierlog", "../integration/testenv/peakrss")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	succeed(b, build)
	var err error
	r.workload, err = bench.NewWorkload()
	must(b, err)
	for _, pair := range r.minio.Env() {
		name, value, _ := strings.Cut(pair, "=")
		b.Setenv(name, value)
	}

	r.direct = route{"direct", r.minio.Endpoint, processes{"store": r.minio.Process}}
	r.distant = r.slowRoute(b, "distant", float64(rate.Inf))
	return r
}

// slowRoute starts a slow link that carries at most so many bytes a second in all.
func (r *rig) slowRoute(b *testing.B, name string, total float64) route {
	addr := testenv.FreeAddr(b)
	link := listening(b, exec.Command(os.Args[0], slowLinkCommand, addr, strings.TrimPrefix(r.minio.Endpoint, "http://"), fmt.Sprint(total)), addr)
	return route{name, "http://" + addr, processes{"store": r.minio.Process, "link": link}}
}

// meter reports the CPU time of the given processes beside that of this one, and the load on the machine.
func (r *rig) meter(b *testing.B, watched processes) bench.Meter {
	m := bench.Meter{Rounds: r.rounds, Quiet: func() { r.quiet(b) }, Others: map[string]func() time.Duration{
		idleCores: func() time.Duration { return idleTime(b) },
	}}
	if clock, exists := diskClock(b, r.minio.Dir); exists {
		m.Others[busyDisk] = clock
	}
	for name, p := range watched {
		m.Others[name] = func() time.Duration { return cpuTime(b, p.ID()) }
	}
	return m
}

// quiet does now what MinIO and the kernel would do during a later timing.
func (r *rig) quiet(b *testing.B) {
	trash, err := filepath.Glob(filepath.Join(r.minio.Dir, ".minio.sys", "tmp", ".trash", "*"))
	must(b, err)
	for _, path := range trash {
		must(b, os.RemoveAll(path))
	}
	syscall.Sync()
}

// tierlog returns a command on the archive in a bucket.
func (r *rig) tierlog(via route, bucket, command string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(r.programs, "tierlog"), append([]string{command, "--archive", "s3://" + bucket, "--s3-endpoint", via.endpoint}, args...)...)
	cmd.Env = r.minio.Env()
	return cmd
}

func listening(b *testing.B, cmd *exec.Cmd, addr string) *testenv.Process {
	p := testenv.StartProcess(b, cmd)
	p.Await(func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return p
}

func succeed(b *testing.B, cmd *exec.Cmd) {
	b.Helper()
	if status := testenv.StartProcess(b, cmd).Wait(); status != 0 {
		b.Fatalf("%s: exit status %d", cmd, status)
	}
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
