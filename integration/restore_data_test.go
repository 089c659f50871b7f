package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
)

const restoreMemoryLimit = 256 * mib

func (a archive) restoreData(dir string, args ...string) *exec.Cmd {
	return a.command(append([]string{"restore", "data", "--log-dir", dir}, args...)...)
}

func consumeLogDir(dir string, p testenv.Partition, args ...string) *exec.Cmd {
	return tierlog(nil, append([]string{"consume", "--log-dir", dir, "--topic", p.Topic, "--partition", fmt.Sprint(p.Number)}, args...)...)
}

func TestRestoredPartitionsReadAsKafkaDid(t *testing.T) {
	t.Parallel()
	for _, version := range testenv.FixtureVersions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			f, a, dir := loadFixture(t, version), newDirArchive(t), filepath.Join(t.TempDir(), "new", "dir")
			a.offload(t, "--log-dir", f.logDir)
			succeed(t, a.restoreData(dir))
			again := newDirArchive(t)
			again.offload(t, "--log-dir", dir)
			for _, p := range f.partitions {
				testenv.SameRecords(t, p.String()+" archived again", again.consume(t, p.Partition, testenv.ReadUncommitted), p.records[testenv.ReadUncommitted])
				for _, isolation := range isolations() {
					got := testenv.ParseRecords(t, succeed(t, consumeLogDir(dir, p.Partition, "--format", "json", "--isolation", isolation)))
					if isolation == testenv.ReadCommitted {
						// With the open transactions aborted, what they held back can be read.
						got = first(got, len(p.records[isolation]))
					}
					testenv.SameRecords(t, p.String()+" "+isolation, got, p.records[isolation])
				}
			}
		})
	}
}

func TestARestoreRefusesARunningBroker(t *testing.T) {
	t.Parallel()
	f, a := loadFixture(t, testenv.FixtureVersions()[0]), newDirArchive(t)
	a.offload(t, "--log-dir", f.logDir, "--topics", "orders")
	lock, err := os.Create(filepath.Join(f.logDir, ".lock"))
	must(t, err)
	defer lock.Close()
	must(t, unix.FcntlFlock(lock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})) // as a JVM does
	if got := run(t, a.restoreData(f.logDir)); got.status != 1 || !strings.Contains(got.stderr, "stop the broker") {
		t.Error(got)
	}
}

// copies makes one topic of n partitions, each with the log's records.
func (l *syntheticLog) copies(t testing.TB, n int) []testenv.Partition {
	t.Helper()
	var partitions []testenv.Partition
	watermarks, source := fmt.Sprintf("0\n%d\n", n), filepath.Join(l.dir, l.partition.String())
	files, err := os.ReadDir(source)
	must(t, err)
	for i := range int32(n) {
		p := testenv.Partition{Topic: l.partition.Topic, Number: i}
		partitions, watermarks = append(partitions, p), watermarks+fmt.Sprintf("%s %d %d\n", p.Topic, i, l.records)
		if i > 0 {
			must(t, os.Mkdir(filepath.Join(l.dir, p.String()), 0o755))
			for _, file := range files {
				must(t, os.Link(filepath.Join(source, file.Name()), filepath.Join(l.dir, p.String(), file.Name())))
			}
		}
	}
	must(t, os.WriteFile(filepath.Join(l.dir, "replication-offset-checkpoint"), []byte(watermarks), 0o644))
	return partitions
}

func TestARestoreThatIsKilledCanBeRunAgain(t *testing.T) {
	t.Parallel()
	log, a := writeSyntheticLog(t, 8*mib), newDirArchive(t)
	partitions := log.copies(t, 3)
	a.offload(t, "--log-dir", log.dir)
	segment := fmt.Sprintf("%020d.log", 0)
	want, err := os.ReadFile(filepath.Join(log.dir, log.partition.String(), segment))
	must(t, err)

	// Each kill is tried again until it lands at its moment, with a partition still to come.
	for _, moment := range []string{"*.json", "large-0.*-delete", "large-0.*-delete/*.timeindex", "large-0", "large-1.*-delete/*.log", "large-1"} {
		var dir string
		has := func(pattern string) bool {
			found, err := filepath.Glob(filepath.Join(dir, pattern))
			must(t, err)
			return len(found) > 0
		}
		testenv.Eventually(t, func() error {
			dir = t.TempDir()
			landed := killWhen(t, a.restoreData(dir, "--parallel", "1"), func() bool { return has(moment) })
			if landed && has(moment) && !has("large-2") {
				return nil
			}
			return errors.Join(fmt.Errorf("no restore was killed at %s", moment), os.RemoveAll(dir))
		})
		for _, p := range partitions {
			if _, err := os.Stat(filepath.Join(dir, p.String())); err == nil {
				if got, err := os.ReadFile(filepath.Join(dir, p.String(), segment)); !bytes.Equal(got, want) {
					t.Fatalf("killed at %s, %s has %d of %d bytes: %v", moment, p, len(got), len(want), err)
				}
			}
		}

		succeed(t, a.restoreData(dir))
		ids := map[string]bool{}
		for _, p := range partitions {
			log.requireValues(t, consumeLogDir(dir, p))
			id, err := os.ReadFile(filepath.Join(dir, p.String(), "partition.metadata"))
			must(t, err)
			ids[string(id)] = true
		}
		if left, _ := filepath.Glob(filepath.Join(dir, "*-delete")); len(left) > 0 || len(ids) != 1 {
			t.Errorf("killed at %s, a second run left %v and topic ids %v", moment, left, ids)
		}
	}
}

// measureRestore returns the peak resident size of a restore.
func measureRestore(t testing.TB, a archive, dir string) int {
	t.Helper()
	cmd, report := a.restoreData(dir), filepath.Join(t.TempDir(), "peak")
	measured := exec.Command(filepath.Join(programs, "peakrss"), append([]string{report}, cmd.Args...)...)
	measured.Env = cmd.Env
	succeed(t, measured)
	figure, err := os.ReadFile(report)
	must(t, err)
	peak, err := strconv.Atoi(string(figure))
	must(t, err)
	return peak
}

func TestARestoreLargerThanItsMemoryLimitStaysUnderIt(t *testing.T) {
	t.Parallel()
	a := newS3Archive(t, testenv.StartMinIO(t), "aws")
	log, dir := writeSyntheticLog(t, 96*mib), t.TempDir()
	partitions := log.copies(t, 4)
	a.offload(t, "--log-dir", log.dir)
	peak := measureRestore(t, a, dir)
	t.Logf("peak resident size %d MiB", peak/mib)
	if peak < mib || peak >= restoreMemoryLimit {
		t.Errorf("the restore peaked at %d bytes; want at least 1 MiB and under %d MiB", peak, restoreMemoryLimit/mib)
	}
	log.requireValues(t, consumeLogDir(dir, partitions[3]))
}

// BenchmarkRestore sets a restore of 1 GiB, in four partitions, against a download
// of the same objects, all at once, each to a file that is then synced.
func BenchmarkRestore(b *testing.B) {
	store := testenv.StartMinIO(b)
	a, log := newS3Archive(b, store, "aws"), writeSyntheticLog(b, 256*mib)
	log.copies(b, 4)
	a.offload(b, "--log-dir", log.dir)
	must(b, os.RemoveAll(log.dir))
	objects, err := aws.New(b.Context(), bucket.S3Config{
		Bucket: a.bucket, Prefix: s3Prefix, Endpoint: a.endpoint, Region: "us-east-1", AccessKeyID: store.AccessKey, SecretAccessKey: store.SecretKey,
	})
	must(b, err)

	cpu := func(who int) time.Duration {
		var u unix.Rusage
		must(b, unix.Getrusage(who, &u))
		return time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	timed := func(do func(dir string)) time.Duration {
		dir, start := b.TempDir(), time.Now()
		do(dir)
		took := time.Since(start)
		must(b, os.RemoveAll(dir))
		return took
	}
	var plain, restore time.Duration
	peak, own, children := 0, cpu(unix.RUSAGE_SELF), cpu(unix.RUSAGE_CHILDREN)
	for b.Loop() {
		plain += timed(func(dir string) { download(b, objects, dir) })
		restore += timed(func(dir string) { peak = max(peak, measureRestore(b, a, dir)) })
	}
	b.ReportMetric(1024*float64(b.N)/plain.Seconds(), "download-MiB/s")
	b.ReportMetric(1024*float64(b.N)/restore.Seconds(), "restore-MiB/s")
	b.ReportMetric((cpu(unix.RUSAGE_SELF)-own).Seconds()/float64(b.N), "download-CPU-s")
	b.ReportMetric((cpu(unix.RUSAGE_CHILDREN)-children).Seconds()/float64(b.N), "restore-CPU-s")
	b.ReportMetric(plain.Seconds()/restore.Seconds(), "ratio")
	b.ReportMetric(float64(peak)/mib, "peak-MiB")
}

func download(b *testing.B, objects bucket.Bucket, dir string) {
	g, ctx := errgroup.WithContext(b.Context())
	for entry, err := range objects.List(ctx, "", bucket.ListOptions{}) {
		must(b, err)
		g.Go(func() error {
			object, err := objects.Get(ctx, entry.Key, bucket.GetOptions{})
			if err != nil {
				return err
			}
			defer object.Body.Close()
			file, err := os.CreateTemp(dir, "")
			if err != nil {
				return err
			}
			// Without its ReadFrom, the file is written from the larger buffer.
			_, err = io.CopyBuffer(struct{ io.Writer }{file}, object.Body, make([]byte, mib))
			return errors.Join(err, file.Sync(), file.Close())
		})
	}
	must(b, g.Wait())
}
