package cache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// DefaultMaxAge is the default of DiskOptions.MaxAge.
	DefaultMaxAge = 24 * time.Hour
	// MinDiskBytes is the least DiskOptions.MaxBytes.
	MinDiskBytes = 16 << 20

	maxValueBytes = 1 << 20
	// leastCharge is what a smaller value counts as, which bounds the memory of the keys.
	leastCharge = 64 << 10
	// A Get waits for the disk for readTimeout, and a Put for writeTimeout.
	readTimeout  = 2 * time.Second
	writeTimeout = 100 * time.Millisecond
	// After a failure, that kind of request is not tried again for failureRest.
	failureRest = 10 * time.Second
	// maxReads bounds the reads under way, and with that the threads that a hanging disk can hold.
	maxReads     = 16
	queuedWrites = 16
)

// ErrDirInUse matches the error for a directory that another Disk has open.
var ErrDirInUse = errors.New("another process uses it as its cache")

// DiskOptions set up a Disk.
type DiskOptions struct {
	// MaxBytes bounds the files. It is required. Each GiB takes up to 2 MiB of memory.
	MaxBytes int64
	// MaxAge is how long after its Put a value is deleted at the latest, or else at the next OpenDisk. It is at least a second.
	MaxAge time.Duration
	// OnError, if set, is told what failed. Such a failure only costs misses.
	OnError func(error)
}

// Disk keeps immutable values of up to 1 MiB in a directory, across restarts, and drops the oldest first.
// Each value is checked when it is read. It is safe for concurrent use, and must be closed.
//
// A disk that is full, slow or broken causes misses, and never an error or a long wait.
type Disk struct {
	dir  string
	opts DiskOptions

	hits, misses, failures atomic.Int64
	reads                  chan struct{}
	writes                 chan diskWrite
	readsRest, writesRest  rest
	buffers                sync.Pool // of *[]byte
	stop                   context.CancelFunc
	stopping               <-chan struct{}
	stopped                chan struct{}

	mu     sync.Mutex
	places map[digest]place
	// bytes is the charge of all segments.
	bytes int64
}

// digest stands for a key, so that keys are of one size and never name a file.
type digest [16]byte

func digestOf(key string) digest {
	sum := sha256.Sum256([]byte(key))
	return digest(sum[:])
}

// checksum includes the key, so that a damaged list of keys cannot give another key's value.
func (k digest) checksum(value []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum(k[:], table), table, value)
}

// rest is a time before which the disk is left alone.
type rest struct{ until atomic.Pointer[time.Time] }

func (r *rest) begin(length time.Duration) { r.until.Store(new(time.Now().Add(length))) }

func (r *rest) lasts() bool {
	until := r.until.Load()
	return until != nil && time.Now().Before(*until)
}

// OpenDisk opens or creates a cache in dir. It touches only its own files there, whose names begin with "tierlog-cache".
func OpenDisk(ctx context.Context, dir string, opts DiskOptions) (*Disk, error) {
	opts.MaxAge = cmp.Or(opts.MaxAge, DefaultMaxAge)
	if opts.MaxBytes < MinDiskBytes || opts.MaxAge < time.Second {
		return nil, errors.New("a disk cache needs a MaxBytes of at least 16 MiB, and a MaxAge of at least a second")
	}
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	d := &Disk{
		dir: dir, opts: opts, places: map[digest]place{},
		reads: make(chan struct{}, maxReads), writes: make(chan diskWrite, queuedWrites), stopped: make(chan struct{}),
	}
	d.buffers.New = func() any { return new([]byte) }
	w := &diskWriter{Disk: d, lock: lock}
	if err := w.load(ctx); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	life, stop := context.WithCancel(context.Background())
	d.stop, d.stopping = stop, life.Done()
	go w.run()
	return d, nil
}

// lockDir locks the directory itself, which needs no room on the disk.
func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return nil, fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrDirInUse
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), lock.Close())
	}
	return lock, nil
}

func (d *Disk) find(key digest) (place, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, ok := d.places[key]
	return p, ok
}

// findOfSize misses a key whose size is wrong, as in a damaged list of keys.
func (d *Disk) findOfSize(key digest, size int) (place, bool) {
	p, ok := d.find(key)
	return p, ok && int(p.size) == size
}

// Has reports whether a Get is likely to find the key. It does not use the disk.
func (d *Disk) Has(key string) bool {
	_, ok := d.find(digestOf(key))
	return ok && !d.readsRest.lasts()
}

// Get copies the key's value to into, and reports whether it has a sound one of exactly that size.
func (d *Disk) Get(ctx context.Context, key string, into []byte) bool {
	k := digestOf(key)
	if p, ok := d.findOfSize(k, len(into)); ok && !d.readsRest.lasts() && d.await(ctx, k, p, into) {
		d.hits.Add(1)
		return true
	}
	d.misses.Add(1)
	return false
}

// await reads in another goroutine and into another buffer, since a read from a file cannot be cancelled.
func (d *Disk) await(ctx context.Context, key digest, p place, into []byte) bool {
	// Until the read has its turn, turn is the one channel that can be ready.
	turn, done, timeout := d.reads, make(chan *[]byte, 1), time.After(readTimeout)
	for {
		select {
		case turn <- struct{}{}:
			turn = nil
			go func() {
				done <- d.read(key, p)
				<-d.reads
			}()
		case value := <-done:
			if value != nil {
				copy(into, *value)
				d.buffers.Put(value)
			}
			return value != nil
		case <-timeout:
			d.readsRest.begin(failureRest)
			d.report(fmt.Errorf("a read in %s took more than %s", d.dir, readTimeout))
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// read returns nil if it fails. The value is then forgotten, so that a Put can replace it, and so is
// its whole segment if that is gone or cut off.
func (d *Disk) read(key digest, p place) *[]byte {
	value := d.newBuffer(int(p.size))
	err := p.read(*value)
	if err == nil && key.checksum(*value) != p.checksum {
		err = fmt.Errorf("%s is damaged at position %d", p.segment.valuesPath(), p.position)
	}
	if err == nil {
		return value
	}
	d.mu.Lock()
	current := d.places[key] == p // otherwise its segment has just been dropped
	if current {
		delete(d.places, key)
	}
	if current && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF)) {
		d.forget(p.segment)
		p.segment.lost.Store(true)
	}
	d.mu.Unlock()
	if current {
		d.report(err)
	}
	return nil
}

// forget is called with mu held.
func (d *Disk) forget(s *segment) {
	for _, key := range s.keys {
		if d.places[key].segment == s {
			delete(d.places, key)
		}
	}
}

func (d *Disk) newBuffer(size int) *[]byte {
	buffer := d.buffers.Get().(*[]byte)
	if cap(*buffer) < size {
		*buffer = make([]byte, size)
	}
	*buffer = (*buffer)[:size]
	return buffer
}

// Put copies a value, and writes it in the background. It drops the value if the disk does not keep up.
func (d *Disk) Put(ctx context.Context, key string, value []byte) {
	k := digestOf(key)
	if _, held := d.findOfSize(k, len(value)); held || len(value) > maxValueBytes || d.writesRest.lasts() {
		return
	}
	w := diskWrite{key: k, value: d.newBuffer(len(value))}
	copy(*w.value, value)
	select {
	case d.writes <- w:
	case <-time.After(writeTimeout):
		d.writesRest.begin(10 * writeTimeout) // so callers spend at most a tenth of their time here
	case <-d.stopping:
	case <-ctx.Done():
	}
}

func (d *Disk) report(err error) {
	d.failures.Add(1)
	if d.opts.OnError != nil {
		d.opts.OnError(err)
	}
}

// DiskStats counts since OpenDisk.
type DiskStats struct {
	// Hits and Misses count the calls of Get, and Failures those of OnError.
	Hits, Misses, Failures int64
	// Bytes is how much of MaxBytes is in use.
	Bytes int64
}

// Stats returns the current counts.
func (d *Disk) Stats() DiskStats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return DiskStats{Hits: d.hits.Load(), Misses: d.misses.Load(), Failures: d.failures.Load(), Bytes: d.bytes}
}

// Close writes the values that are waiting, unless the disk hangs, and frees the directory. It may be called more than once.
func (d *Disk) Close() {
	d.stop()
	select {
	case <-d.stopped:
	case <-time.After(readTimeout):
	}
}
