package manifest

import (
	"math"
	"slices"
)

// NoFork is Comparison.Fork for two epoch histories that have not diverged.
const NoFork = math.MaxInt64

// keptEpochs bounds the epochs that a manifest keeps below its end. Histories
// are compared from their newest common epoch, so older ones are rarely needed.
const keptEpochs = 64

// Comparison is the result of comparing a replica's leader epochs with the archive's.
type Comparison struct {
	// Fork is the first offset at which the two may have different records.
	Fork int64
	// Behind says that the archive has a later epoch, so the replica may add records only below
	// Fork. Otherwise the replica's records win from Fork on.
	Behind bool
	// If DisputedFrom < DisputedTo, both have the same latest epoch but begin it at these two
	// offsets. Only compaction can explain that.
	DisputedFrom, DisputedTo int64
	// ReplicaLater says that it is the replica that begins the epoch at DisputedTo.
	ReplicaLater bool
}

// Compare applies Kafka's rule: two logs agree up to the earlier of their end offsets for the
// newest epoch that both have. Retention moves the start of a log's first epoch, so that start is
// not compared.
func Compare(archive, replica []Epoch) Comparison {
	if len(archive) == 0 {
		return Comparison{Fork: NoFork}
	}
	if len(replica) == 0 {
		return Comparison{Behind: true}
	}
	a, r := len(archive)-1, len(replica)-1
	c := Comparison{Behind: replica[r].Epoch < archive[a].Epoch}
	if replica[r].Epoch == archive[a].Epoch {
		c.Fork = NoFork
		c.ReplicaLater = replica[r].Start > archive[a].Start
		if c.ReplicaLater && r > 0 || !c.ReplicaLater && a > 0 {
			c.DisputedFrom, c.DisputedTo = min(replica[r].Start, archive[a].Start), max(replica[r].Start, archive[a].Start)
		}
		return c
	}
	for a >= 0 && r >= 0 {
		switch {
		case archive[a].Epoch > replica[r].Epoch:
			a--
		case archive[a].Epoch < replica[r].Epoch:
			r--
		default:
			c.Fork = min(epochEnd(archive, a), epochEnd(replica, r))
			return c
		}
	}
	// With no epoch in common, they differ wherever both have records.
	c.Fork = max(archive[0].Start, replica[0].Start)
	if !c.Behind {
		c.Fork = replica[0].Start
	}
	return c
}

func epochEnd(epochs []Epoch, i int) int64 {
	if i+1 < len(epochs) {
		return epochs[i+1].Start
	}
	return NoFork
}

// LatestEpoch returns the history's newest leader epoch, or -1 if it has none.
func (h *History) LatestEpoch() int32 {
	if len(h.Epochs) == 0 {
		return -1
	}
	return h.Epochs[len(h.Epochs)-1].Epoch
}

// Adopt takes over the epochs of a replica that is not behind. It keeps the older epochs that the
// replica no longer has.
func (h *History) Adopt(replica []Epoch) {
	if len(replica) == 0 {
		return
	}
	// Retention and compaction only move an epoch's start up, so the lower of two starts is the
	// more accurate.
	if n, last := len(h.Epochs), replica[len(replica)-1]; n > 0 && h.Epochs[n-1].Epoch == last.Epoch && h.Epochs[n-1].Start <= last.Start {
		return
	}
	first := replica[0]
	epochs := slices.DeleteFunc(slices.Clone(h.Epochs), func(e Epoch) bool { return e.Epoch > first.Epoch || e.Start >= first.Start })
	if n := len(epochs); n > 0 && epochs[n-1].Epoch == first.Epoch {
		replica = replica[1:]
	}
	epochs = append(epochs, replica...)
	for len(epochs) > keptEpochs && epochs[keptEpochs].Start < h.End {
		epochs = epochs[1:]
	}
	h.Epochs = epochs
}
