package repair

import (
	"context"
	"errors"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// distrustChanged is for a .log that has changed although each batch passes its CRC. The change is
// then in a header, so the blocks that differ are left out. An object that was only cut short
// keeps its batches.
func (s *scanner) distrustChanged(c *content, named *manifest.Extent, stored *extent.Index) {
	size, _, _ := archived(named, stored)
	blocks := c.index.Blocks()
	if s.log.Size < size {
		if stored == nil {
			return
		}
		blocks = extent.BlockAt(s.log.Size) // the last block is cut, and cannot be compared
	}
	var changed []Range
	for i := range blocks {
		if stored == nil || i >= stored.Blocks() || stored.BlockCRC(i) != c.index.BlockCRC(i) {
			changed = append(changed, Range{int64(i) * extent.BlockSize, int64(i+1) * extent.BlockSize})
		}
	}
	s.distrusted = union(changed)
}

// salvage finds the runs of sound batches in a damaged .log. After damage it goes on where the
// damaged batch's length or the index says that another begins. It does not search for one, since
// a record's value may look like a batch.
func (j *job) salvage(ctx context.Context, o *object, s *scanner, stored *extent.Index) error {
	for position, next := int64(0), int64(0); position+record.HeaderSize <= o.size; {
		header, err := s.log.ReadRange(ctx, position, position+record.HeaderSize)
		if errors.Is(err, record.ErrCorrupt) {
			header = nil
		} else if err != nil {
			return err
		}
		resume := o.size
		if length, err := record.BatchSize(header); err == nil {
			c, err := s.run(ctx, position, next)
			if err != nil && !errors.Is(err, record.ErrCorrupt) {
				return err
			}
			if c != nil {
				j.retain(c)
				o.runs = append(o.runs, &object{
					name: o.name, base: c.extent.Base, fence: o.fence, stored: o.stored, layout: o.layout, written: o.written,
					position: position, size: c.extent.Size, content: c, source: o,
				})
				position, next = position+c.extent.Size, c.extent.End
				continue
			}
			resume = position + int64(length)
		}
		if stored != nil && position < stored.Size() {
			_, endOfRun := stored.Run(stored.FindPosition(position))
			resume = min(resume, endOfRun)
		}
		position = resume
	}
	return nil
}
