// Package manifest owns the format of a partition's manifest and its pages, and the changes that
// can be made to them. It does no I/O of its own.
//
// A range of offsets includes its start and excludes its end, except in a Txn. Values are shared
// between readers: change a Manifest only after Clone, and never change the slices of an Extent or
// a Gap in place.
package manifest

import (
	"errors"
	"fmt"
	"slices"
)

// Manifest lists everything that the archive has of one partition.
type Manifest struct {
	Format
	Topic     string `json:"topic"`
	TopicID   string `json:"topicId"`
	Partition int32  `json:"partition"`

	// Sequence rises with each commit, so that an ETag never repeats.
	Sequence int64 `json:"sequence"`
	// Commit is unique to the attempt that wrote this version.
	Commit string `json:"commit"`
	// Fence must be in the name of every object that a commit adds. Raising it stops older uploads
	// from being committed, so that they can be deleted.
	Fence int64 `json:"fence"`
	// Floor is the offset below which everything was pruned, for good.
	Floor int64 `json:"floor"`
	// Owner, if set, is the token of the only writer that may add extents.
	Owner string `json:"owner,omitempty"`
	// Lease is set while a sidecar uploads. Other writers may ignore it.
	Lease *Lease `json:"lease,omitempty"`
	// AdvancedAt is when End last rose, or else when the manifest was made, in
	// Unix milliseconds. It only times the upload of an active segment.
	AdvancedAt int64 `json:"advancedAt"`
	// Removed says that the whole history was deleted, and takes no more records.
	Removed bool `json:"removed,omitempty"`
	// ErasedAt rises with each commit of an erase, to at least the time of its notes. They list
	// no batch that reaches past ErasedTo.
	ErasedAt int64 `json:"erasedAt,omitempty"`
	ErasedTo int64 `json:"erasedTo,omitempty"`

	History
	Superseded []Superseded `json:"superseded,omitempty"`
}

// Lease tells other replicas that Holder is uploading. Beat changes with each renewal.
type Lease struct {
	Holder string `json:"holder"`
	Beat   int64  `json:"beat"`
}

// History is one sequence of a partition's records. Its extents and gaps cover [Start, End)
// exactly, without overlap.
type History struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Epochs is the winning replica's leader-epoch history. It may reach past End.
	Epochs []Epoch `json:"epochs,omitempty"`
	Gaps   []Gap   `json:"gaps,omitempty"`
	// Open lists the transactions that are open at End.
	Open []OpenTxn `json:"open,omitempty"`
	Tree
}

// Superseded is the whole history as it was when an unclean election replaced it from Fork on. It
// shares the objects below Fork with its successor.
type Superseded struct {
	// ID counts from 1, and is never used twice.
	ID   int   `json:"id"`
	Fork int64 `json:"fork"`
	// At is when it was replaced, in Unix milliseconds. It is 0 if a repair made the history from
	// objects that did not fit the current one, which it therefore never replaced.
	At int64 `json:"at"`
	History
}

// Epoch is the first offset written under a leader epoch.
type Epoch struct {
	Epoch int32 `json:"epoch"`
	Start int64 `json:"start"`
	// Trimmed says that the epoch may have begun earlier: Start is only a replica's log start
	// offset.
	Trimmed bool `json:"trimmed,omitempty"`
}

// Gap is a range that was deleted before it was archived.
type Gap struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Open lists the transactions that were open at From. They are in doubt
	// until the gap is filled.
	Open []OpenTxn `json:"open,omitempty"`
}

// OpenTxn is a transaction whose marker has not been seen.
type OpenTxn struct {
	ProducerID int64 `json:"producerId"`
	First      int64 `json:"first"`
}

// Clone returns a copy that can be changed.
func (m *Manifest) Clone() *Manifest {
	c := *m
	c.History = m.clone()
	c.Superseded = slices.Clone(m.Superseded)
	for i := range c.Superseded {
		c.Superseded[i].History = c.Superseded[i].clone()
	}
	return &c
}

func (h *History) clone() History {
	c := *h
	c.Epochs, c.Gaps, c.Open = slices.Clone(h.Epochs), slices.Clone(h.Gaps), slices.Clone(h.Open)
	c.Pages, c.Extents = slices.Clone(h.Pages), slices.Clone(h.Extents)
	return c
}

// Histories returns the current history, then the superseded ones.
func (m *Manifest) Histories() []*History {
	all := []*History{&m.History}
	for i := range m.Superseded {
		all = append(all, &m.Superseded[i].History)
	}
	return all
}

// PrunedBelow is the offset below which the current history's records are known to have been
// pruned. It is less than Floor if the history forked below Floor: the new leader's records from
// the fork to Floor may never have been archived.
func (m *Manifest) PrunedBelow() int64 {
	below := m.Floor
	for _, s := range m.Superseded {
		below = min(below, s.Fork)
	}
	return below
}

// LastStable is where the oldest open transaction began, or End.
func (h *History) LastStable() int64 {
	stable := h.End
	for _, txn := range h.Open {
		stable = min(stable, txn.First)
	}
	return max(stable, h.Start)
}

// GapAt returns the gap that contains offset.
func (h *History) GapAt(offset int64) (Gap, bool) {
	for _, gap := range h.Gaps {
		if gap.From <= offset && offset < gap.To {
			return gap, true
		}
	}
	return Gap{}, false
}

// Covers reports whether an extent covers offset.
func (h *History) Covers(offset int64) bool {
	_, inGap := h.GapAt(offset)
	return h.Start <= offset && offset < h.End && !inGap
}

// Encode returns the manifest's bytes. It refuses what Decode would refuse, so that a faulty
// change cannot replace a valid manifest. It sets Upgraded if the content needs that.
func (m *Manifest) Encode() ([]byte, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	// A release of the first format must not use what it would misread.
	packed := func(h *History) bool { return h.Summary().Packed > 0 }
	m.Upgraded = m.Upgraded || m.ErasedAt > 0 || slices.ContainsFunc(m.Histories(), packed)
	return Seal(m)
}

// Decode reads a manifest.
func Decode(data []byte) (*Manifest, error) {
	m, err := Unseal[Manifest](data)
	if err != nil {
		return nil, err
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Manifest) check() error {
	if m.Floor < 0 || m.Floor > m.Start || m.Fence < 0 {
		return fmt.Errorf("floor %d, start %d and fence %d do not fit together", m.Floor, m.Start, m.Fence)
	}
	for _, h := range m.Histories() {
		if err := h.checkTiling(); err != nil {
			return err
		}
	}
	return nil
}

func (h *History) checkTiling() error {
	if err := h.check(); err != nil {
		return err
	}
	sum := h.Summary()
	if h.Start < 0 || h.End < h.Start || sum.Extents > 0 && (sum.Base < h.Start || sum.End > h.End) {
		return fmt.Errorf("its extents are outside offsets %d to %d", h.Start, h.End)
	}
	covered, next := sum.Offsets, h.Start
	for _, gap := range h.Gaps {
		if gap.From < next || gap.To <= gap.From || gap.To > h.End {
			return fmt.Errorf("the gap at offset %d is out of order", gap.From)
		}
		covered, next = covered+gap.To-gap.From, gap.To
	}
	if covered != h.End-h.Start {
		return errors.New("its extents and gaps do not add up to its range of offsets")
	}
	return nil
}
