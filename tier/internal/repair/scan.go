package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/erased"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// retainedBytes bounds the indexes and transactions that scans keep in memory for
// later. Past it, an object is read again when they are needed.
const retainedBytes = 48 << 20

// content is what a scan learns of an object.
type content struct {
	// extent has no Txns, and describes the stored index if that is sound.
	extent manifest.Extent
	epochs []epochRun
	// transactional says that it has a transactional batch or a marker.
	transactional bool
	// unindexed are the abort markers that a sound stored index leaves to the manifest.
	unindexed []int64

	// These may be nil, to save memory. index is of the batches as a raw .log, and lists every aborted transaction.
	txns  *txnFacts
	index *extent.Index
}

// check reads as much of an object as is needed. named is the manifest's extent, or nil.
func (j *job) check(ctx context.Context, o *object, named *manifest.Extent, wantScan bool) error {
	var stored *extent.Index
	if o.hasIndex || named != nil { // the listing may be from before the index was uploaded
		found, err := j.p.InspectIndex(ctx, o.name)
		if err != nil {
			return err
		}
		stored, o.hasIndex = found.Doc, found.ETag != ""
	}
	if stored != nil && named != nil && stored.Checksum() != named.IndexCRC {
		stored = nil
	}
	o.content, o.damage, o.runs, o.suspect, o.pruned, o.unerased = nil, nil, nil, false, false, false
	o.indexChecked, o.indexed = named != nil, stored != nil
	if stored != nil {
		o.indexCRC = stored.Checksum()
	}
	sound := !wantScan && stored.Describes(j.p.LogKey(o.name), o.stored)
	headerDamage, err := j.open(ctx, o, stored, sound)
	if err == nil && !sound {
		err = j.scan(ctx, o, named, stored, headerDamage)
	}
	if errors.Is(err, bucket.ErrNotFound) {
		o.gone, err = true, nil
	}
	return err
}

func (j *job) scan(ctx context.Context, o *object, named *manifest.Extent, stored *extent.Index, headerDamage error) error {
	if named == nil && stored.Describes(j.p.LogKey(o.name), o.stored) && j.endsBelowFloor(ctx, o, stored) {
		o.pruned = true
		return nil
	}
	j.bytesRead.Add(o.stored)
	s := j.newScanner(o)
	defer func() { o.unerased = s.unerased }()
	if o.layout != nil && stored != nil && !stored.Describes(s.log.Key, stored.StoredSize()) || o.layout == nil && stored.Layout() != nil {
		stored = nil // it is another object's index
	}
	var c *content
	for range 2 { // the network may have caused the damage
		var err error
		c, err = s.run(ctx, 0, 0)
		if err != nil && !errors.Is(err, record.ErrCorrupt) {
			return err
		}
		if err == nil && stored != nil && c.epochs[0].From == o.base && stored.Entry(0).Offset != o.base {
			stored = nil // it is another object's index
		}
		o.damage = cmp.Or(headerDamage, err, s.mismatch(c, named, stored))
		if o.damage == nil {
			o.content, o.indexed = c, stored != nil
			c.useStoredIndex(stored)
			j.retain(c)
			return nil
		}
	}
	o.indexed = false
	if !errors.Is(o.damage, record.ErrCorrupt) {
		s.distrustChanged(c, named, stored)
	}
	if err := j.salvage(ctx, o, s, stored); err != nil {
		o.damage, o.runs = nil, nil
		return err
	}
	return nil
}

// endsBelowFloor reads only the last batches of an object that may wait to be collected.
func (j *job) endsBelowFloor(ctx context.Context, o *object, x *extent.Index) bool {
	last := x.Entry(x.Len() - 1)
	if last.Offset >= j.note.Floor {
		return false
	}
	for batch, err := range j.log(o).Batches(ctx, x, last.Position) {
		if err != nil || batch.NextOffset() > j.note.Floor {
			return false // a scan meets the error again
		}
	}
	return true
}

func (c *content) useStoredIndex(stored *extent.Index) {
	if stored == nil {
		return
	}
	stored.Describe(&c.extent)
	listed := map[int64]bool{}
	for _, txn := range stored.Aborted() {
		listed[txn.LastOffset] = true
	}
	for _, txn := range c.index.Aborted() {
		if !listed[txn.LastOffset] {
			c.unindexed = append(c.unindexed, txn.LastOffset)
		}
	}
	c.index = nil
}

// retain drops the index and the transactions of c, unless there is room for them.
func (j *job) retain(c *content) {
	if !c.transactional {
		c.txns = nil
	}
	size := c.txns.size()
	if c.index != nil {
		size += int64(len(c.index.Bytes()))
	}
	if j.retainedByAll.Add(size) > retainedBytes {
		j.retainedByAll.Add(-size)
		c.txns, c.index = nil, nil
		return
	}
	j.retained.Add(size)
}

// scanner reads runs of sound batches from a .log.
type scanner struct {
	log extent.Object
	// base is the offset in the object's name.
	base int64
	// distrusted are the positions at which a batch's header may have changed.
	distrusted ranges
	// newFilter returns one that obeys the notes of erased records, and floor is that of the partition.
	newFilter func() *erased.Filter
	floor     int64
	// unerased says that a batch had a record that a note lists.
	unerased bool
}

func (j *job) newScanner(o *object) *scanner {
	return &scanner{log: j.log(o), base: o.base, floor: j.note.Floor, newFilter: func() *erased.Filter { return erased.NewFilter(j.p, j.inventory.erased) }}
}

// run reads batches from position on, of which the first must not begin below offset next. It
// returns those before any damage, or nil if there are none, together with the damage.
//
// A batch's CRC covers neither its offset nor its leader epoch, so their order is checked too.
func (s *scanner) run(ctx context.Context, position, next int64) (*content, error) {
	var w extent.Writer
	var txns *txnScan
	c := &content{extent: manifest.Extent{Base: s.base}}
	at, expected, jumped := position, next, int64(-1)
	notes := s.newFilter()
	var err error
	for batch, readErr := range s.log.Batches(ctx, nil, position) {
		err = readErr
		if err == nil && batch.BaseOffset() < expected && jumped >= 0 {
			// Of two batches that overlap, the one that skipped offsets is the damaged one.
			s.distrusted = union(s.distrusted, []Range{{jumped, jumped + 1}})
			return s.run(ctx, position, next)
		}
		if err == nil && (batch.BaseOffset() < expected || batch.NextOffset() <= s.base || s.distrusted.within(Range{at, at + 1}) != nil) {
			err = s.damaged(at, errors.New("the offset or the leader epoch of the batch there has changed"))
		}
		if err != nil {
			break
		}
		noted, noteErr := notes.Apply(ctx, batch)
		if errors.Is(noteErr, record.ErrCorrupt) || errors.Is(noteErr, bucket.ErrNotFound) {
			noteErr = errors.New(noteErr.Error()) // not wrapped, since the object is not to blame
		}
		if noteErr != nil {
			return nil, noteErr
		}
		s.unerased = s.unerased || noted.Changed
		if txns == nil {
			if position > 0 {
				c.extent.Base = max(batch.BaseOffset(), s.base)
			}
			txns = newTxnScan(c.extent.Base)
		}
		aborted, markerErr := txns.add(batch)
		if markerErr != nil {
			err = s.damaged(at, markerErr)
			break
		}
		if aborted != nil {
			w.Abort(aborted.ProducerID, aborted.FirstOffset, batch.LastOffset())
		}
		w.Add(batch)
		c.add(batch, int64(noted.Noted)+max(s.floor-batch.BaseOffset(), 0))
		jumped = -1
		if batch.BaseOffset() > max(expected, s.base) {
			jumped = at
		}
		at, expected = at+int64(len(batch)), batch.NextOffset()
	}
	if w.Size() == 0 {
		return nil, cmp.Or(err, s.damaged(-1, errors.New("it is empty")))
	}
	c.txns = txns.finish(c.extent.End)
	c.extent.Cleaned = c.extent.Cleaned || c.txns.firstHole != never
	x, indexErr := w.Finish(&c.extent)
	c.index = x
	if indexErr == nil && s.log.Layout != nil && c.extent.Size == s.log.Layout.Size() {
		x, indexErr = x.Packed(s.log.Layout)
	}
	if indexErr == nil {
		x.Describe(&c.extent)
	}
	return c, cmp.Or(indexErr, err)
}

// add takes the next batch. An erase explains that many of the records that it lacks.
func (c *content) add(batch record.Batch, erased int64) {
	c.extent.End = batch.NextOffset()
	_, horizon := batch.DeleteHorizon()
	c.extent.Cleaned = c.extent.Cleaned || horizon || int64(batch.Count())+erased < batch.NextOffset()-batch.BaseOffset()
	c.transactional = c.transactional || batch.Transactional() || batch.Control()
	// An epoch never falls, so a higher one before this batch was not real.
	run := epochRun{batch.LeaderEpoch(), Range{batch.BaseOffset(), batch.NextOffset()}}
	for last := len(c.epochs) - 1; last >= 0 && c.epochs[last].epoch >= run.epoch; last-- {
		run.From, c.epochs = c.epochs[last].From, c.epochs[:last]
	}
	c.epochs = append(c.epochs, run)
}

func (s *scanner) damaged(position int64, cause error) error {
	return &record.CorruptError{File: s.log.Key, Position: position, Err: cause}
}

// mismatch compares an object whose batches are all sound with what was archived, if that is known.
func (s *scanner) mismatch(c *content, named *manifest.Extent, stored *extent.Index) error {
	size, crc, known := archived(named, stored)
	if c != nil && !known {
		size, crc = c.extent.StoredSize(), c.extent.CRC
	}
	var err error
	switch {
	case c == nil:
	case size != s.log.Stored:
		err = fmt.Errorf("it has %d bytes, and %d were archived", s.log.Stored, size)
	case crc != c.extent.CRC:
		err = errors.New("its checksum is not the one that was archived")
	}
	if err != nil && s.log.Packed() { // its batches were checked, block by block
		return s.damaged(-1, err)
	}
	return err
}

// archived returns the size and the checksum that a .log had.
func archived(named *manifest.Extent, stored *extent.Index) (size int64, crc uint32, known bool) {
	switch {
	case named != nil:
		return named.StoredSize(), named.CRC, true
	case stored != nil:
		var e manifest.Extent
		stored.Describe(&e)
		return e.StoredSize(), e.CRC, true
	}
	return 0, 0, false
}
