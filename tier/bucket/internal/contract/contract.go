// Package contract has the argument checks and body handling that all drivers share.
package contract

import (
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/keys"
)

// CheckGet refuses a Get that no object could satisfy.
func CheckGet(key string, opts bucket.GetOptions) error {
	if opts.Offset < 0 || opts.Length < 0 || opts.Length > math.MaxInt64-opts.Offset {
		return fmt.Errorf("%s: %d bytes at %d: %w", key, opts.Length, opts.Offset, bucket.ErrRange)
	}
	return keys.Check(key)
}

// CheckPut refuses a Put with invalid arguments.
func CheckPut(key string, size int64, opts bucket.PutOptions) error {
	switch {
	case size < 0:
		return fmt.Errorf("%s: size %d is negative", key, size)
	case opts.IfAbsent && opts.IfMatch != "":
		return errors.New(key + ": IfAbsent and IfMatch exclude each other")
	}
	return keys.Check(key)
}

// Length returns how many bytes opts select from an object of the given size.
// As in HTTP, a range has at least one byte.
func Length(key string, opts bucket.GetOptions, size int64) (int64, error) {
	if (opts.Offset > 0 && opts.Offset >= size) || opts.Length > size-opts.Offset {
		return 0, fmt.Errorf("%s has %d bytes, not %d at %d: %w", key, size, max(opts.Length, 1), opts.Offset, bucket.ErrRange)
	}
	if opts.Length == 0 {
		return size - opts.Offset, nil
	}
	return opts.Length, nil
}

// Seq turns walk into a listing; walk must return once yield returns false. An
// error is the listing's last element.
func Seq[T any](walk func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		more := true
		err := walk(func(v T) bool {
			more = more && yield(v, nil)
			return more
		})
		if err != nil && more {
			var zero T
			yield(zero, err)
		}
	}
}
