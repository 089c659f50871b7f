package repair

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Finding is an object that was missing, damaged or outdated; see tier.RepairFinding.
type Finding struct {
	Key      string
	From, To int64
	Detail   string
	KeptAs   string
}

// Superseded is a history that a repair has set aside.
type Superseded struct {
	ID        int
	Fork, End int64
}

// Result is one partition's outcome; see tier.RepairedPartition.
type Result struct {
	ID                              archive.ID
	Findings                        []Finding
	Indexes                         int
	Start, End                      int64
	Recovered, Unconfirmed, Assumed []Range
	Filled, NewGaps, Gaps           []Range
	BeforeStart, AfterEnd           []Range
	SupersededGaps                  []Range
	Superseded                      []Superseded
	InDoubt                         int64
	Deferred                        int
	Removed, Emptied                bool
	Unknown                         []string
	BytesRead                       int64
	Err                             error

	// exists says that the partition has a manifest or needs one, and written that it has more than an empty one.
	exists, written, hasLogs bool
	floor                    int64
	firstWritten             time.Time
	epochs                   []manifest.Epoch
	// upgraded says that the partition needs format 2, and keyIDs name the keys of its extents.
	upgraded bool
	keyIDs   []string
}

// Changed reports whether anything was repaired, or would be.
func (r Result) Changed() bool { return len(r.Findings) > 0 || r.Indexes > 0 || len(r.Filled) > 0 }

// findingOf describes a document that is replaced. outdated is the reason if it is sound.
func findingOf[T any](found archive.Found[T], outdated string) Finding {
	if found.Doc == nil {
		outdated = archive.Detail(cmp.Or(found.Damage, bucket.ErrNotFound))
	}
	return Finding{Key: found.Key, Detail: outdated, KeptAs: found.KeptAs()}
}

// found reports an object once, however many histories have it.
func (j *job) found(key string, fault error, offsets Range, keptAs string) {
	if !j.reported[key] {
		j.reported[key] = true
		j.result.Findings = append(j.result.Findings, Finding{key, offsets.From, offsets.To, archive.Detail(fault), keptAs})
	}
}

func (j *job) foundManifest(outdated string) {
	j.result.Findings = slices.Insert(j.result.Findings, 0, findingOf(j.manifest, outdated))
}

// describe fills in the result, from the manifest as it was and the histories as they will be.
func (j *job) describe(m *manifest.Manifest, histories []*draft, damaged []*object) {
	r, d := &j.result, histories[0]
	for _, o := range damaged {
		j.found(j.p.LogKey(o.name), o.damage, Range{}, j.p.SetAsideKey(o.name, o.written))
	}
	if anyChanged(histories) {
		switch {
		case len(r.Findings) > 0:
			j.foundManifest("it must be written again, since it names what cannot be read")
		case j.note != m.Note():
			j.foundManifest("it is from before a prune")
		default:
			j.foundManifest("it lacks records that the store has")
		}
	}
	r.exists, r.written, r.hasLogs = true, d.end > d.start || j.note.Floor > 0, true
	r.Start, r.End, r.epochs, r.Indexes = d.start, d.end, d.epochs, len(unindexed(histories))
	r.floor, r.upgraded = j.note.Floor, m.Upgraded || len(j.inventory.erased) > 0
	for _, p := range d.pieces {
		r.upgraded = r.upgraded || p.Stored > 0
		if p.KeyID != "" && !slices.Contains(r.keyIDs, p.KeyID) {
			r.keyIDs = append(r.keyIDs, p.KeyID)
		}
	}
	r.Recovered, r.Assumed, r.Gaps = union(d.recovered), union(d.assumed), rangesOf(d.gaps)
	r.NewGaps = rangesOf(d.gaps).without(rangesOf(m.Gaps))
	for i, before := range m.Superseded {
		lost := rangesOf(histories[1+i].gaps).without(rangesOf(before.Gaps))
		r.SupersededGaps = union(r.SupersededGaps, lost.within(from(before.Fork)))
	}
	for _, p := range d.pieces {
		r.InDoubt += p.Summary().InDoubt
	}
	for _, gap := range d.gaps {
		r.InDoubt += int64(len(gap.Open))
	}
	if j.manifest.Doc != nil {
		r.Unconfirmed = union(d.recovered).within(from(m.End))
		return
	}
	r.Emptied = !r.written
	r.Unknown = unknownWithoutManifest(d, j.note.Floor)
}

// unknownWithoutManifest says what the objects do not show of a history's two ends.
func unknownWithoutManifest(d *draft, floor int64) (unknown []string) {
	if d.start > floor {
		unknown = append(unknown, fmt.Sprintf("whether the offsets below %d were pruned, lost or never archived, and whether some after them were pruned, "+
			"since no note of a prune is left (the first release wrote none)", d.start))
	}
	if len(d.gaps) == 0 {
		return unknown
	}
	if first := d.gaps[0]; floor > 0 && first.From == floor {
		unknown = append(unknown, fmt.Sprintf("whether the gap at offset %d is a loss, or a later prune by the first release: if that, prune below offset %d again", floor, first.To))
	}
	if last := d.gaps[len(d.gaps)-1]; last.To == d.end {
		unknown = append(unknown, fmt.Sprintf("how far the gap at offset %d reaches, since nothing follows it: run offload", last.From))
	}
	return unknown
}
