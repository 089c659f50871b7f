//go:build !linux

package pagecache

// Find notes nothing.
func Find(path string, _ int64) Absent { return Absent{path: path} }

// Evict does nothing.
func (Absent) Evict() {}
