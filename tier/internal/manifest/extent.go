package manifest

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/engine/record"
)

// Extent is consecutive whole batches.
type Extent struct {
	// [Base, End) are the offsets that the extent covers. Compaction may have left some of them
	// without a record. Batches in the object that are outside this range are not part of the
	// history.
	Base int64 `json:"base"`
	End  int64 `json:"end"`

	// Object names the .log and the .idx. It is empty if the cleaner left no batch.
	Object string `json:"object,omitempty"`
	// Size is that of the batches. CRC is of a raw .log, or else the checksum that ends its header.
	Size      int64  `json:"size"`
	CRC       uint32 `json:"crc"`
	IndexSize int64  `json:"indexSize"`
	// IndexCRC is the checksum that ends the .idx.
	IndexCRC uint32 `json:"indexCrc"`
	// Stored is the size of a packed .log, and 0 for a raw one.
	Stored int64 `json:"stored,omitempty"`
	// Compression was tried on the batches. If it saved nothing, the .log may still be raw.
	Compression Compression `json:"compression,omitempty"`
	// KeyID names the key that the .log is encrypted with, if it is.
	KeyID string `json:"keyId,omitempty"`

	// Records counts the object's records, without transaction markers.
	Records int64 `json:"records"`
	// MinTimestamp and MaxTimestamp bound the object's batches, or are -1.
	MinTimestamp int64 `json:"minTimestamp"`
	MaxTimestamp int64 `json:"maxTimestamp"`
	// Disorder, if known, is the most that a batch's first timestamp is below a timestamp before it in the object.
	Disorder *int64 `json:"disorder,omitempty"`
	// ArchivedAt is the writer's clock at upload, in Unix milliseconds.
	ArchivedAt int64 `json:"archivedAt"`
	// MergedSince is set if the extent was made of several. It is the earliest time from which a
	// prune would have counted the age of one of them.
	MergedSince int64 `json:"mergedSince,omitempty"`

	// Cleaned says that the segment was compacted before it was archived, so a tombstone may be
	// missing.
	Cleaned bool `json:"cleaned,omitempty"`
	// Aborts counts the aborted transactions in the index.
	Aborts int `json:"aborts,omitempty"`
	// Txns are the transactions that span several extents, and whose outcome became known when
	// this extent was archived.
	Txns []Txn `json:"txns,omitempty"`
}

// Compression is how an extent's blocks are compressed. It is empty for none.
type Compression string

// Zstd is the only compression.
const Zstd Compression = "zstd"

// StoredSize is the size of the .log.
func (e Extent) StoredSize() int64 { return cmp.Or(e.Stored, e.Size) }

// SetObject copies the fields that describe other's objects.
func (e *Extent) SetObject(other Extent) {
	e.Object, e.Size, e.CRC, e.IndexSize, e.IndexCRC, e.Aborts = other.Object, other.Size, other.CRC, other.IndexSize, other.IndexCRC, other.Aborts
	e.Stored, e.Compression, e.KeyID = other.Stored, other.Compression, other.KeyID
}

// Txn is a finished transaction. First and Last are both inclusive; Last is the
// marker's offset, or where the marker may have been.
type Txn struct {
	ProducerID int64   `json:"producerId"`
	First      int64   `json:"first"`
	Last       int64   `json:"last"`
	Outcome    Outcome `json:"outcome"`
}

// Outcome is how a transaction ended.
type Outcome string

// The outcomes.
const (
	Committed Outcome = "commit"
	Aborted   Outcome = "abort"
	InDoubt   Outcome = "doubt"
)

// OutcomeOf is the outcome of a transaction that ended with the given marker, or without one.
func OutcomeOf(marker record.Marker) Outcome {
	switch marker {
	case record.Commit:
		return Committed
	case record.Abort:
		return Aborted
	}
	return InDoubt
}

// Summary describes consecutive extents, so that a search can skip their page.
type Summary struct {
	Base int64 `json:"base"`
	End  int64 `json:"end"`
	// Offsets is End - Base, less the gaps between.
	Offsets      int64 `json:"offsets"`
	Extents      int64 `json:"extents"`
	Size         int64 `json:"size"`
	Records      int64 `json:"records"`
	MinTimestamp int64 `json:"minTimestamp"`
	MaxTimestamp int64 `json:"maxTimestamp"`
	Cleaned      int64 `json:"cleaned,omitempty"`
	InDoubt      int64 `json:"inDoubt,omitempty"`
	// Saved is Size less what is stored, and may be negative. Packed and Encrypted count extents.
	Saved     int64 `json:"saved,omitempty"`
	Packed    int64 `json:"packed,omitempty"`
	Encrypted int64 `json:"encrypted,omitempty"`
	// [TxnFrom, TxnTo) encloses every Txn.
	TxnFrom int64 `json:"txnFrom,omitempty"`
	TxnTo   int64 `json:"txnTo,omitempty"`
}

// Overlaps reports whether the extents overlap [from, to).
func (s Summary) Overlaps(from, to int64) bool { return s.Base < to && from < s.End }

// TxnsOverlap reports whether one of their Txns may overlap [from, to).
func (s Summary) TxnsOverlap(from, to int64) bool {
	return s.TxnTo > 0 && s.TxnFrom < to && from < s.TxnTo
}

// Summary describes the extent alone.
func (e Extent) Summary() Summary {
	s := Summary{
		Base: e.Base, End: e.End, Offsets: e.End - e.Base, Extents: 1, Size: e.Size, Records: e.Records,
		MinTimestamp: e.MinTimestamp, MaxTimestamp: e.MaxTimestamp, Saved: e.Size - e.StoredSize(),
	}
	if e.Stored > 0 {
		s.Packed = 1
	}
	if e.KeyID != "" {
		s.Encrypted = 1
	}
	if e.Cleaned {
		s.Cleaned = 1
	}
	for _, txn := range e.Txns {
		s.encloseTxns(txn.First, txn.Last+1)
		if txn.Outcome == InDoubt {
			s.InDoubt++
		}
	}
	return s
}

func (s *Summary) encloseTxns(from, to int64) {
	if s.TxnTo == 0 {
		s.TxnFrom, s.TxnTo = from, to
	} else if to > 0 {
		s.TxnFrom, s.TxnTo = min(s.TxnFrom, from), max(s.TxnTo, to)
	}
}

// add extends s by the extents that follow it.
func (s *Summary) add(next Summary) {
	if s.Extents == 0 {
		*s = next
		return
	}
	s.End = next.End
	s.Offsets += next.Offsets
	s.Extents += next.Extents
	s.Size += next.Size
	s.Records += next.Records
	s.Cleaned += next.Cleaned
	s.InDoubt += next.InDoubt
	s.Saved += next.Saved
	s.Packed += next.Packed
	s.Encrypted += next.Encrypted
	s.MinTimestamp = record.EarlierTimestamp(s.MinTimestamp, next.MinTimestamp)
	s.MaxTimestamp = max(s.MaxTimestamp, next.MaxTimestamp)
	s.encloseTxns(next.TxnFrom, next.TxnTo)
}

// ObjectName names an extent's objects or a page, without the extension.
func ObjectName(base, fence int64, unique string) string {
	return fmt.Sprintf("%020d.%d.%s", base, fence, unique)
}

// ParseObjectName is the inverse of ObjectName, and returns false for any other name.
// A prune moves an extent's Base, but not the base in its name.
func ParseObjectName(name string) (base, fence int64, ok bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 3 || len(parts[0]) != 20 || parts[2] == "" || strings.Trim(parts[2], "0123456789abcdef") != "" {
		return 0, 0, false
	}
	b, baseErr := strconv.ParseUint(parts[0], 10, 63)
	f, fenceErr := strconv.ParseUint(parts[1], 10, 63)
	return int64(b), int64(f), baseErr == nil && fenceErr == nil
}

func (e Extent) check() error {
	if _, _, named := ParseObjectName(e.Object); e.Size < 0 || e.Stored < 0 || named != (e.Size > 0) || !named && e.Object != "" {
		return fmt.Errorf("the extent at offset %d has object %q and size %d", e.Base, e.Object, e.Size)
	}
	for _, txn := range e.Txns {
		if txn.First < 0 || txn.Last < txn.First || txn.Outcome != Committed && txn.Outcome != Aborted && txn.Outcome != InDoubt {
			return fmt.Errorf("the extent at offset %d has a malformed transaction", e.Base)
		}
	}
	return nil
}
