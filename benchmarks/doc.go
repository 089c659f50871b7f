// Package benchmarks measures the table in docs/performance.md, with a real
// broker and MinIO. Run it with "make bench". It needs Linux.
package benchmarks
