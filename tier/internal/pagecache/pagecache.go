// Package pagecache takes out of the kernel's page cache what a read has put there, so that
// a backlog does not push out the records that a broker's consumers need.
//
// It only gives the kernel advice, and changes no file. A failure therefore costs nothing but
// cache, and is not reported. On systems other than Linux it does nothing.
package pagecache

import (
	"context"
	"errors"
	"io"
)

// Absent is the parts of a file that were not cached at one moment.
type Absent struct {
	path   string
	ranges []byteRange
	// examined is the bytes about which the kernel has answered.
	examined int64
}

// Fill reads the absent parts through file if they are known to be less than half, and reports whether all of it is then cached.
func (a Absent) Fill(ctx context.Context, file io.ReaderAt) bool {
	var absent int64
	for _, r := range a.ranges {
		absent += r.to - r.from
	}
	if absent*2 >= a.examined {
		return false
	}
	buffer := make([]byte, min(absent, 256<<10))
	for _, r := range a.ranges {
		for at := r.from; at < r.to; at += int64(len(buffer)) {
			_, err := file.ReadAt(buffer[:min(int64(len(buffer)), r.to-at)], at)
			if ctx.Err() != nil || err != nil && !errors.Is(err, io.EOF) {
				return false
			}
		}
	}
	return true
}

type byteRange struct{ from, to int64 }
