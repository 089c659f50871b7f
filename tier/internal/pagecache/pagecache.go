// Package pagecache takes out of the kernel's page cache what a read has put there, so that
// a backlog does not push out the records that a broker's consumers need.
//
// It only gives the kernel advice, and changes no file. A failure therefore costs nothing but
// cache, and is not reported. On systems other than Linux it does nothing.
package pagecache

// Absent is the parts of a file that were not cached at one moment.
type Absent struct {
	path   string
	ranges []byteRange
	// examined is the bytes about which the kernel has answered.
	examined int64
}

// Negligible reports whether over 99% of the file is known to have been cached.
func (a Absent) Negligible() bool {
	var absent int64
	for _, r := range a.ranges {
		absent += r.to - r.from
	}
	return absent*100 < a.examined
}

type byteRange struct{ from, to int64 }
