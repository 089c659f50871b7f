package cache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A cache is divided into leastSegments or more, so that dropping one leaves it nearly full. A segment
// takes values for that share of MaxAge, so that each value is kept for nearly all of it.
const leastSegments = 16

type diskWrite struct {
	key   digest
	value *[]byte
}

// diskWriter is the one goroutine that changes a Disk's files.
type diskWriter struct {
	*Disk
	lock *os.File
	// segments are the oldest first. The files of the last are open while it takes values.
	segments     []*segment
	values, keys *os.File
	// undeleted are dropped segments whose files could not be deleted yet. They still count.
	undeleted []*segment
	// failedRest drops the values that were waiting when a write failed. writesRest must not, since a full queue begins that too.
	failedRest rest
}

// load takes over the segments that an earlier process has left.
func (w *diskWriter) load(ctx context.Context) error {
	files, err := os.ReadDir(w.dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		s := parseSegment(w.dir, file.Name())
		if n := len(w.segments); s == nil || n > 0 && w.segments[n-1].path == s.path {
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		places, err := s.load()
		for i, p := range places {
			w.places[s.keys[i]] = p
		}
		w.segments, w.bytes = append(w.segments, s), w.bytes+s.charge
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			w.report(err)
		}
		if len(places) == 0 {
			w.drop(len(w.segments) - 1)
		}
	}
	w.expire()
	w.makeRoom(0)
	return nil
}

func (w *diskWriter) run() {
	defer close(w.stopped)
	defer func() { _ = w.lock.Close() }()
	defer w.closeFiles()
	ticker := time.NewTicker(w.expiryInterval())
	defer ticker.Stop()
	for {
		select {
		case next := <-w.writes:
			w.write(next)
		case <-ticker.C:
			w.expire()
		case <-w.stopping:
			for range len(w.writes) {
				w.write(<-w.writes)
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			clear(w.places)
			return
		}
	}
}

func (w *diskWriter) expiryInterval() time.Duration {
	return min(w.opts.MaxAge/leastSegments, time.Minute)
}

// expire drops the segments that would be too old at its next call, or whose age the clock cannot tell.
func (w *diskWriter) expire() {
	again := w.undeleted
	w.undeleted = nil
	for _, s := range again {
		w.delete(s)
	}
	w.dropIf(func(s *segment) bool {
		age := time.Since(s.begun.Round(0)) // the monotonic clock stands still while a machine is suspended
		return s.lost.Load() || age < -time.Second || age >= w.opts.MaxAge-w.expiryInterval()
	})
}

func (w *diskWriter) dropIf(unwanted func(*segment) bool) {
	for i := len(w.segments) - 1; i >= 0; i-- {
		if unwanted(w.segments[i]) {
			w.drop(i)
		}
	}
}

// makeRoom reports whether there is room for charge more.
func (w *diskWriter) makeRoom(charge int64) bool {
	for w.bytes+charge > w.opts.MaxBytes && len(w.segments) > 0 && len(w.undeleted) == 0 {
		w.drop(0)
	}
	return w.bytes+charge <= w.opts.MaxBytes
}

func (w *diskWriter) drop(i int) {
	s := w.segments[i]
	if i == len(w.segments)-1 {
		w.closeFiles()
	}
	w.segments = slices.Delete(w.segments, i, i+1)
	w.mu.Lock()
	w.forget(s)
	w.mu.Unlock()
	w.delete(s)
}

func (w *diskWriter) delete(s *segment) {
	if err := s.remove(); err != nil {
		w.undeleted = append(w.undeleted, s)
		w.report(err)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bytes -= s.charge
}

func (w *diskWriter) write(next diskWrite) {
	defer w.buffers.Put(next.value)
	w.dropIf(func(s *segment) bool { return s.lost.Load() })
	if _, held := w.findOfSize(next.key, len(*next.value)); held || w.failedRest.lasts() || !w.makeRoom(chargeFor(len(*next.value))) {
		return
	}
	err := w.append(next.key, *next.value)
	if err == nil {
		return
	}
	w.closeFiles()
	w.failedRest.begin(failureRest)
	w.writesRest.begin(failureRest)
	w.report(err)
	if n := len(w.segments); n > 0 && len(w.segments[n-1].keys) == 0 {
		w.drop(n - 1)
	}
	if (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) && len(w.segments) > 0 {
		w.drop(0) // so that new values still take the place of old ones
	}
}

func (w *diskWriter) append(key digest, value []byte) error {
	if w.needsSegment(chargeFor(len(value))) {
		if err := w.beginSegment(); err != nil {
			return err
		}
	}
	s, checksum := w.segments[len(w.segments)-1], key.checksum(value)
	if _, err := w.values.Write(value); err != nil {
		return err
	}
	if _, err := w.keys.Write(keyEntry(key, len(value), checksum)); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.places[key] = s.add(key, len(value), checksum)
	w.bytes += chargeFor(len(value))
	return nil
}

func (w *diskWriter) needsSegment(charge int64) bool {
	if w.keys == nil {
		return true
	}
	s := w.segments[len(w.segments)-1]
	_, err := os.Stat(s.valuesPath()) // someone may have emptied the directory
	return err != nil || s.charge+charge > min(w.opts.MaxBytes/leastSegments, maxSegmentBytes) || time.Since(s.begun) >= w.opts.MaxAge/leastSegments
}

func (w *diskWriter) beginSegment() (err error) {
	w.closeFiles()
	if err := w.keepLocked(); err != nil {
		return err
	}
	begun := time.Now()
	if n := len(w.segments); n > 0 && begun.UnixNano() <= w.segments[n-1].begun.UnixNano() {
		begun = w.segments[n-1].begun.Add(1) // its name must be new
	}
	s := newSegment(w.dir, begun)
	w.segments = append(w.segments, s)
	const flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if w.values, err = os.OpenFile(s.valuesPath(), flags, 0o600); err != nil {
		return err
	}
	w.keys, err = os.OpenFile(s.keysPath(), flags, 0o600)
	return err
}

// keepLocked makes and locks the directory again if someone has deleted it.
func (w *diskWriter) keepLocked() error {
	locked, lockedErr := w.lock.Stat()
	if present, err := os.Stat(w.dir); err == nil && lockedErr == nil && os.SameFile(locked, present) {
		return nil
	}
	lock, err := lockDir(w.dir)
	if err == nil {
		_ = w.lock.Close()
		w.lock = lock
	}
	return err
}

// closeFiles ignores errors, since a value that did not reach the disk fails its checksum.
func (w *diskWriter) closeFiles() {
	_, _ = w.values.Close(), w.keys.Close()
	w.values, w.keys = nil, nil
}
