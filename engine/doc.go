// Package engine is a writable commit log on local disk. A [Log] is one
// partition, and what it writes is a Kafka partition directory: a broker can
// start on it, and Kafka's tools read it.
//
// [SyncPolicy] sets which failures an acknowledged append survives. After a crash,
// [Open] truncates a partly written tail and rebuilds indexes. It never drops synced data:
// damage there is a [record.CorruptError], with file and position.
package engine
