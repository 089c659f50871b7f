package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/orphan"
)

// object is a .log, or a run of sound batches in a damaged one.
type object struct {
	name        string
	base, fence int64
	// stored is the size of the .log. A check sets layout, if that is packed.
	stored  int64
	layout  *extent.Layout
	written time.Time
	// position is where its batches begin among those of the .log, and size is their size.
	position, size int64

	// hasIndex says that an .idx was listed, and indexChecked that it was compared with the
	// manifest. indexed says that it is sound, and then indexCRC is its checksum.
	hasIndex, indexChecked, indexed bool
	indexCRC                        uint32

	// A scan sets one of content, damage, gone and pruned.
	content      *content
	damage       error
	gone, pruned bool
	// suspect asks for a scan, since a read has failed.
	suspect bool
	// unerased says that a scan met a record that a note lists as erased.
	unerased bool
	// runs are the sound batches of a damaged .log. Each has it as its source.
	runs   []*object
	source *object

	// named says that a history has the object, and overlapping that another object has
	// some of its offsets. Each attempt sets them again.
	named, overlapping bool
	// copied is the copy that an earlier attempt made.
	copied *object
}

func (o *object) scanned() bool { return o.content != nil || o.damage != nil || o.gone || o.pruned }

// offsets are those of a scanned object.
func (o *object) offsets() Range { return Range{o.base, o.content.extent.End} }

// inventory is what a listing shows of a partition. It ignores keys that tierlog would not have made.
type inventory struct {
	// logs has nil for an object that was looked for, and is missing.
	logs map[string]*object
	// strayIndexes are the names that have an .idx and no .log.
	strayIndexes []string
	note         manifest.Note
	erased       archive.EraseNotes
	highestFence int64
	// manifestWritten and oldest are modification times, by the store's clock.
	manifestWritten, oldest time.Time
}

// list adds the objects whose keys begin with prefix.
func (v *inventory) list(ctx context.Context, p archive.Partition, prefix string) error {
	var indexes []string
	for entry, err := range p.Bucket().List(ctx, prefix, bucket.ListOptions{}) {
		if err != nil {
			return err
		}
		note, isNote := p.ParseNote(entry.Key)
		eraseNote, isEraseNote := p.ParseEraseNote(entry.Key)
		parsed, isObject := orphan.ParseKey(p, entry.Key)
		switch {
		case isNote:
			v.note = v.note.Join(note)
		case isEraseNote:
			v.erased = append(v.erased, eraseNote)
		case entry.Key == p.ManifestKey():
			v.manifestWritten = entry.ModTime
		case !isObject:
			continue
		case parsed.Kind == orphan.Index:
			indexes = append(indexes, strings.Clone(parsed.Name))
		case parsed.Kind == orphan.Log:
			name := strings.Clone(parsed.Name) // so that the key can be freed
			v.logs[name] = &object{name: name, base: parsed.Base, fence: parsed.Fence, stored: entry.Size, size: entry.Size, written: entry.ModTime}
		}
		v.highestFence = max(v.highestFence, parsed.Fence)
		if v.oldest.IsZero() || entry.ModTime.Before(v.oldest) {
			v.oldest = entry.ModTime
		}
	}
	for _, name := range indexes {
		if o := v.logs[name]; o != nil {
			o.hasIndex = true
		} else {
			v.strayIndexes = append(v.strayIndexes, name)
		}
	}
	return nil
}

// lookUp returns the object that a manifest names, or nil if it is missing. One that
// the listing lacks may have been committed since, so it is listed by itself.
func (v *inventory) lookUp(ctx context.Context, p archive.Partition, name string) (*object, error) {
	if _, known := v.logs[name]; !known {
		v.logs[name] = nil
		if err := v.list(ctx, p, p.Dir()+name+"."); err != nil {
			return nil, err
		}
	}
	return v.logs[name], nil
}

// sorted returns the objects that are not known to be missing, in order of offset.
func (v *inventory) sorted() []*object {
	all := slices.DeleteFunc(slices.Collect(maps.Values(v.logs)), func(o *object) bool { return o == nil || o.gone })
	slices.SortFunc(all, func(a, b *object) int { return cmp.Compare(a.name, b.name) })
	return all
}

// log returns the reader of an object. It ends with the object's last batch.
func (j *job) log(o *object) extent.Object {
	log := j.p.Log(manifest.Extent{Object: o.name, Size: o.stored})
	if o.layout != nil {
		log = log.With(o.layout)
	}
	log.Size = o.position + o.size
	return log
}

// open finds out whether the object is packed, from its header, unless the index x is trusted or is of a raw
// object of that size. x may be nil. If the header is damaged, it goes by the index, and returns the damage.
func (j *job) open(ctx context.Context, o *object, x *extent.Index, trusted bool) (damage, err error) {
	var known *extent.Index
	if trusted || x.Layout() == nil {
		known = x
	}
	log, err := j.p.OpenLog(ctx, o.name, o.stored, known)
	if errors.Is(err, record.ErrCorrupt) {
		damage, err = err, nil
	}
	if err == nil && !log.Packed() && x.Layout() != nil && x.Describes(log.Key, x.StoredSize()) {
		log = log.With(x.Layout())
		damage = cmp.Or(damage, error(&record.CorruptError{File: log.Key, Err: errors.New("it has lost its header")}))
	}
	if err == nil {
		o.layout, o.size = log.Layout, log.Size
	}
	return damage, err
}

// batches yields an object's batches that overlap r. If it cannot be read, the error is
// errReplan, and the next attempt scans it.
func (j *job) batches(ctx context.Context, o *object, r Range) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		var x *extent.Index
		position := o.position
		if o.indexed {
			found, err := j.p.InspectIndex(ctx, o.name)
			if err != nil {
				yield(nil, err)
				return
			}
			x = found.Doc
		}
		if x != nil {
			position = x.Entry(x.FindOffset(r.From)).Position
		}
		for batch, err := range j.log(o).Batches(ctx, x, position) {
			switch {
			case err != nil:
				yield(nil, o.suspectOn(err))
				return
			case batch.BaseOffset() >= r.To, batch.NextOffset() > r.From && !yield(batch, nil):
				return
			}
		}
	}
}

// suspectOn turns an error that shows a missing or changed object into errReplan.
func (o *object) suspectOn(err error) error {
	if !errors.Is(err, bucket.ErrNotFound) && !errors.Is(err, record.ErrCorrupt) && !errors.Is(err, logdir.ErrChanged) {
		return err
	}
	cmp.Or(o.source, o).suspect = true
	return fmt.Errorf("%w: %s", errReplan, err.Error())
}
