// Package reload keeps a value up to date with the files that it is parsed from.
package reload

import (
	"bytes"
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// interval is how often the files are read. Comparing their bytes, unlike their times, also
// notices a swapped symbolic link, which is how Kubernetes updates a secret.
const interval = time.Second

// Value is safe for concurrent use.
type Value[T any] struct {
	paths   []string
	parse   func(contents [][]byte, previous *T) (*T, error)
	current atomic.Pointer[T]
	// first is what Load read.
	first reading
}

// reading is the files' contents at one moment, or why they could not be read.
type reading struct {
	contents [][]byte
	err      error
}

func (r reading) equal(other reading) bool {
	return (r.err == nil) == (other.err == nil) && slices.EqualFunc(r.contents, other.contents, bytes.Equal)
}

// Load parses the files for the first time, with a previous value of nil.
func Load[T any](parse func(contents [][]byte, previous *T) (*T, error), paths ...string) (*Value[T], error) {
	v := &Value[T]{paths: paths, parse: parse}
	v.first = v.read()
	return v, v.apply(v.first)
}

// Get returns the last value that was valid.
func (v *Value[T]) Get() *T { return v.current.Load() }

// Watch reloads the files whenever they change, until ctx ends. While they are unreadable or
// invalid it keeps the last value. It tells report the outcome of each change.
func (v *Value[T]) Watch(ctx context.Context, report func(error)) {
	applied, last := v.first, v.first
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		// Half a file may be valid, so a change counts once it has been read twice.
		now := v.read()
		if !now.equal(applied) && now.equal(last) {
			applied = now
			report(v.apply(now))
		}
		last = now
	}
}

func (v *Value[T]) read() (r reading) {
	for _, path := range v.paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return reading{err: err}
		}
		r.contents = append(r.contents, content)
	}
	return r
}

func (v *Value[T]) apply(r reading) error {
	if r.err != nil {
		return r.err
	}
	value, err := v.parse(r.contents, v.Get())
	if err == nil {
		v.current.Store(value)
	}
	return err
}
