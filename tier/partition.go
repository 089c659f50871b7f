package tier

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// PartitionID names an archived partition.
type PartitionID struct {
	Topic string `json:"topic"`
	// TopicID may be empty when opening a partition: it then means the current history.
	TopicID   string `json:"topicId"`
	Partition int32  `json:"partition"`
}

// String is Kafka's name for the partition, such as "orders-0".
func (id PartitionID) String() string { return archive.ID(id).String() }

// readMethods gives a struct the methods of record.Reader without an exported field.
type readMethods = record.Reader

// Partition is the record.Reader of one archived partition. Its high watermark
// and its end are both the end of what is archived. It keeps the manifest in
// memory, and needs no closing.
type Partition struct {
	readMethods
	reader  *fetch.Reader
	fetcher *fetch.Fetcher
	objects archive.Partition
}

// Partition opens a partition and loads its manifest.
func (a *Archive) Partition(ctx context.Context, id PartitionID) (*Partition, error) {
	// With a topic id, topic.json is needed only to explain a missing manifest.
	if id.TopicID != "" {
		if p, err := a.openPartition(ctx, id, archive.Partition.Load); p != nil || err != nil {
			return p, err
		}
	}
	id, err := a.resolve(ctx, id)
	if err != nil {
		return nil, err
	}
	return a.openPartition(ctx, id, archive.Partition.Require)
}

// openPartition returns nil if load finds no manifest.
func (a *Archive) openPartition(ctx context.Context, id PartitionID, load func(archive.Partition, context.Context, archive.Head) (archive.Head, error)) (*Partition, error) {
	if err := archive.ID(id).Check(); err != nil {
		return nil, err
	}
	objects := a.store.Partition(archive.ID(id))
	head, err := load(objects, ctx, archive.Head{})
	if err != nil || head.Doc == nil {
		return nil, err
	}
	return newPartition(a.fetcher, objects, head, 0), nil
}

// resolve finds a partition in topic.json, and fills in its topic id. It makes a
// listing only to explain why a partition is not there.
func (a *Archive) resolve(ctx context.Context, id PartitionID) (PartitionID, error) {
	doc, err := a.store.Topic(ctx, id.Topic)
	if err != nil {
		return id, err
	}
	if found, err := newTopic(id.Topic, doc).find(id); err == nil {
		return found, nil
	}
	topic, err := a.Topic(ctx, id.Topic)
	if err != nil {
		return id, err
	}
	return topic.find(id)
}

func (t Topic) find(id PartitionID) (PartitionID, error) {
	history, err := t.History(id.TopicID)
	if err != nil {
		return id, err
	}
	if !slices.Contains(history.Partitions, id.Partition) {
		return id, fmt.Errorf("partition %d of topic %q is %w, which has partitions %v", id.Partition, id.Topic, ErrNotArchived, history.Partitions)
	}
	id.TopicID = history.TopicID
	return id, nil
}

func newPartition(f *fetch.Fetcher, objects archive.Partition, head archive.Head, superseded int) *Partition {
	reader := f.Open(objects, head, superseded)
	return &Partition{readMethods: reader, reader: reader, fetcher: f, objects: objects}
}

// ID names the partition, with its topic id.
func (p *Partition) ID() PartitionID { return PartitionID(p.objects.ID) }

// Refresh loads the manifest now, rather than within Options.RefreshInterval.
func (p *Partition) Refresh(ctx context.Context) error { return p.reader.Refresh(ctx) }

// Superseded opens a history that an unclean election replaced, by its ID in
// PartitionInfo.Superseded. It includes the records below the fork.
func (p *Partition) Superseded(ctx context.Context, id int) (*Partition, error) {
	head, _, err := p.reader.Current(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(head.Doc.Superseded, func(s manifest.Superseded) bool { return s.ID == id }) {
		return nil, fmt.Errorf("superseded history %d of %s is %w", id, p.ID(), ErrNotArchived)
	}
	return newPartition(p.fetcher, p.objects, head, id), nil
}

// PartitionInfo summarises a partition.
type PartitionInfo struct {
	PartitionID
	Start      int64 `json:"start"`
	LastStable int64 `json:"lastStable"`
	End        int64 `json:"end"`
	Extents    int64 `json:"extents"`
	Bytes      int64 `json:"bytes"`
	// Records counts whole extents, aborted records included.
	Records int64 `json:"records"`
	// MinTimestamp and MaxTimestamp are in Unix milliseconds, or record.NoTimestamp.
	MinTimestamp int64 `json:"minTimestamp"`
	MaxTimestamp int64 `json:"maxTimestamp"`
	Gaps         []Gap `json:"gaps"`
	// CleanedExtents counts the extents that were compacted before they were archived. A tombstone
	// may be missing from them.
	CleanedExtents int64 `json:"cleanedExtents"`
	// InDoubt counts the transactions whose marker may have been lost to a gap or to compaction.
	// They are hidden from record.ReadCommitted.
	InDoubt    int64               `json:"inDoubt"`
	Superseded []SupersededHistory `json:"superseded"`
	// StoredBytes is what the Bytes of batches take in the store, after compression and encryption.
	StoredBytes      int64 `json:"storedBytes"`
	EncryptedExtents int64 `json:"encryptedExtents,omitempty"`
	// LastUpload is when records were last added at the end. It is zero if there is no extent.
	LastUpload time.Time `json:"lastUpload,omitzero"`
}

// Gap is the offsets [From, To), which were deleted before they were archived, or whose
// object Repair found missing.
type Gap struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// SupersededHistory is the offsets [Fork, End) that an unclean election replaced.
type SupersededHistory struct {
	ID   int   `json:"id"`
	Fork int64 `json:"fork"`
	End  int64 `json:"end"`
	// At is zero if Repair made the history from records that did not fit the current one.
	// It then replaced nothing.
	At time.Time `json:"at"`
}

// Info summarises the partition. It reads only the manifest.
func (p *Partition) Info(ctx context.Context) (PartitionInfo, error) {
	head, h, err := p.reader.Current(ctx)
	if err != nil {
		return PartitionInfo{}, err
	}
	sum := h.Summary()
	info := PartitionInfo{
		PartitionID: p.ID(), Start: h.Start, LastStable: h.LastStable(), End: h.End,
		Extents: sum.Extents, Bytes: sum.Size, Records: sum.Records, StoredBytes: sum.Size - sum.Saved, EncryptedExtents: sum.Encrypted,
		MinTimestamp: sum.MinTimestamp, MaxTimestamp: sum.MaxTimestamp,
		Gaps: newGaps(h.Gaps), CleanedExtents: sum.Cleaned, InDoubt: sum.InDoubt, Superseded: []SupersededHistory{},
	}
	if sum.Extents > 0 && head.Doc.AdvancedAt > 0 {
		info.LastUpload = time.UnixMilli(head.Doc.AdvancedAt).UTC()
	}
	for _, gap := range h.Gaps {
		info.InDoubt += int64(len(gap.Open))
	}
	for _, s := range head.Doc.Superseded {
		if s.End > s.Start {
			old := SupersededHistory{ID: s.ID, Fork: max(s.Fork, s.Start), End: s.End}
			if s.At > 0 {
				old.At = time.UnixMilli(s.At).UTC()
			}
			info.Superseded = append(info.Superseded, old)
		}
	}
	return info, nil
}

func newGaps(gaps []manifest.Gap) []Gap {
	out := make([]Gap, len(gaps))
	for i, gap := range gaps {
		out[i] = Gap{From: gap.From, To: gap.To}
	}
	return out
}

// Extent is consecutive whole batches, stored as one object.
type Extent struct {
	Base int64 `json:"base"`
	End  int64 `json:"end"`
	// Key is the .log object's, relative to the archive. It is empty if the
	// cleaner left no batch.
	Key          string `json:"key"`
	Bytes        int64  `json:"bytes"`
	Records      int64  `json:"records"`
	MinTimestamp int64  `json:"minTimestamp"`
	MaxTimestamp int64  `json:"maxTimestamp"`
	Cleaned      bool   `json:"cleaned"`
	// StoredBytes is the size of the .log, and Bytes that of its batches.
	StoredBytes int64       `json:"storedBytes"`
	Compression Compression `json:"compression,omitempty"`
	// KeyID is empty unless it is encrypted.
	KeyID string `json:"keyId,omitempty"`
}

// Extents yields the extents that end after offset from, in order.
func (p *Partition) Extents(ctx context.Context, from int64) iter.Seq2[Extent, error] {
	return func(yield func(Extent, error) bool) {
		// After a repack, the extent that follows may begin among those that were yielded.
		next, yielded := from, int64(0)
		err := p.reader.View(ctx, func(h *manifest.History, pages manifest.PageLoader) error {
			for e, err := range h.Walk(ctx, pages, func(s manifest.Summary) bool { return s.End > next }) {
				if err != nil {
					return err
				}
				extent := Extent{
					Base: e.Base, End: e.End, Bytes: e.Size, Records: e.Records,
					MinTimestamp: e.MinTimestamp, MaxTimestamp: e.MaxTimestamp, Cleaned: e.Cleaned,
					StoredBytes: e.StoredSize(), Compression: Compression(e.Compression), KeyID: e.KeyID,
				}
				if e.Object != "" {
					extent.Key = p.objects.LogKey(e.Object)
				}
				extent.Base, next = max(e.Base, yielded), e.End
				yielded = e.End
				if !yield(extent, nil) {
					break
				}
			}
			return nil
		})
		if err != nil {
			yield(Extent{}, err)
		}
	}
}

// Lineage has what is needed to compare an archived partition with a broker's log.
type Lineage struct {
	// PrunedBelow is the offset below which records were removed on purpose. The
	// offsets from there to the partition's start may never have been archived.
	PrunedBelow int64
	// End is where the archive ends.
	End int64
	// LastEpoch is the leader epoch of the offset before End, or -1 if it is not known.
	LastEpoch int32
}

// Lineage reads only the manifest.
func (p *Partition) Lineage(ctx context.Context) (Lineage, error) {
	head, history, err := p.reader.Current(ctx)
	if err != nil {
		return Lineage{}, err
	}
	return Lineage{PrunedBelow: head.Doc.PrunedBelow(), End: history.End, LastEpoch: epochBefore(history.Epochs, history.End)}, nil
}

// Join reads a partition's archive and a replica of the same topic id as one log.
// Offsets that the replica has deleted and the archive lacks read as a gap.
//
// If an unclean election has left the two with different records, and local is from
// logdir or engine, the history with the later leader epoch is read from the fork
// on. A cursor that has already passed the fork fails, with an error that matches
// record.ErrOutOfRange or logdir.ErrChanged.
func Join(archived *Partition, local record.Reader) record.Reader {
	return archived.Join(local)
}
