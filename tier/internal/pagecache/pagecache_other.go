//go:build !linux

package pagecache

// Find notes nothing.
func Find(path string) Absent { return Absent{path: path} }

// Evict does nothing.
func (Absent) Evict() {}
