// Package logdir is a read-only view of a Kafka broker's log directories,
// whether or not the broker is running. It creates nothing there, writes
// nothing and takes no lock, so a read-only mount is enough.
//
// [Open] finds the directories, [Dirs.Partitions] lists their replicas, and each
// of those is a [Source] and has a [Partition.Reader].
package logdir
