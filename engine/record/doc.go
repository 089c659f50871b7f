// Package record owns Kafka's record batch format (magic 2): a zero-copy view
// of a batch, the records in it, the five codecs, and [Reader], through which a
// partition is read wherever it is stored.
//
// No input makes it panic. Damage is an error that matches [ErrCorrupt], and
// memory is bounded by [MaxBatchSize] and [MaxInflatedSize].
package record
