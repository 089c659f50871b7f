// Package engine is a writable commit log on local disk. A [Log] is one
// partition, and what it writes is a Kafka partition directory: a broker can
// start on it, and Kafka's tools read it.
//
// What an acknowledged append survives is set by [SyncPolicy]. After a crash,
// [Open] cuts the torn tail and rebuilds indexes. It never drops synced data:
// damage there is a [record.CorruptError], with file and position.
package engine
