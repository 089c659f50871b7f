package clusterlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
)

// view is what a partition's leader has said of its log, all under one leader epoch. It does not change once it is published.
type view struct {
	clusterID string
	lead      cluster.Lead
	// start is the log start offset, and end the high watermark.
	start, end int64
	// epochs are those of the leader's leader-epoch-checkpoint, oldest first. They may reach below start.
	epochs []logdir.Epoch
	// err says why the view is unfinished. Its bounds and epochs may then be those of an earlier one.
	err error
}

// liveEpochs are the epochs as Kafka keeps them: none ends at or below the log start, and none begins below it.
func (v *view) liveEpochs() []logdir.Epoch {
	epochs := v.epochs
	for len(epochs) > 1 && epochs[1].StartOffset <= v.start {
		epochs = epochs[1:]
	}
	if len(epochs) > 0 && epochs[0].StartOffset < v.start {
		epochs = slices.Clone(epochs)
		epochs[0].StartOffset = v.start
	}
	return epochs
}

// epochAt returns the leader epoch under which offset was written, or -1 if that is not known.
func (v *view) epochAt(offset int64) int32 {
	for _, e := range slices.Backward(v.epochs) {
		if e.StartOffset <= offset {
			return e.Epoch
		}
	}
	return -1
}

// askLeaders finishes the views, with a few requests to each broker however many partitions it leads.
func askLeaders(ctx context.Context, kafka Kafka, views []view) {
	byLeader := map[int32][]*view{}
	for i := range views {
		if v := &views[i]; v.lead.Broker < 0 {
			v.err = errors.New("it has no leader")
		} else {
			byLeader[v.lead.Broker] = append(byLeader[v.lead.Broker], v)
		}
	}
	var leaders sync.WaitGroup
	for _, led := range byLeader {
		leaders.Go(func() { askEpochs(ctx, kafka, askBounds(ctx, kafka, led)) })
	}
	leaders.Wait()
}

// askBounds returns the views whose epochs must be asked for.
func askBounds(ctx context.Context, kafka Kafka, views []*view) (walks []*epochWalk) {
	var leads []cluster.Lead
	for _, v := range views {
		leads = append(leads, v.lead)
	}
	// In this order the start is never past the end.
	starts := kafka.LogStarts(ctx, leads)
	ends := starts
	if slices.ContainsFunc(starts, func(a cluster.Answer) bool { return a.Err == nil }) {
		ends = kafka.HighWatermarks(ctx, leads)
	}
	for i, v := range views {
		if err := cmp.Or(starts[i].Err, ends[i].Err); err != nil {
			v.err = fmt.Errorf("asking its leader for its offsets: %w", err)
			continue
		}
		// A log that went back may have been restored from a disk snapshot, and may use an epoch for the second time.
		if ends[i].Offset < v.end || starts[i].Offset < v.start {
			v.epochs = nil
		}
		v.start, v.end = starts[i].Offset, ends[i].Offset
		if n := len(v.epochs); v.lead.Epoch >= 0 && (n == 0 || v.epochs[n-1].Epoch != v.lead.Epoch) {
			walks = append(walks, &epochWalk{view: v, epoch: v.lead.Epoch})
		}
	}
	return walks
}

// epochWalk learns a log's epochs from the latest backwards. No request lists them, but where the
// epochs before one end is where that one begins, and the answer names the latest of them.
type epochWalk struct {
	*view
	// epoch is the one whose start is to be asked for, and later are those after it, oldest first.
	epoch int32
	later []logdir.Epoch
}

func askEpochs(ctx context.Context, kafka Kafka, walks []*epochWalk) {
	for {
		walks = slices.DeleteFunc(walks, (*epochWalk).endAtFirstEpoch)
		if len(walks) == 0 {
			return
		}
		var leads []cluster.Lead
		var before []int32
		for _, w := range walks {
			leads, before = append(leads, w.lead), append(before, w.epoch-1)
		}
		var unfinished []*epochWalk
		for i, answer := range kafka.EpochEnds(ctx, leads, before) {
			if walks[i].step(answer) {
				unfinished = append(unfinished, walks[i])
			}
		}
		walks = unfinished
	}
}

// endAtFirstEpoch ends a walk that has reached epoch 0, before which there is none to ask about.
func (w *epochWalk) endAtFirstEpoch() bool {
	if w.epoch == 0 {
		w.epochs = slices.Insert(w.later, 0, logdir.Epoch{Epoch: 0, StartOffset: w.start})
	}
	return w.epoch == 0
}

// step takes the answer about the epochs before w.epoch, and reports whether the walk goes on.
func (w *epochWalk) step(answer cluster.Answer) (more bool) {
	found := logdir.Epoch{Epoch: w.epoch, StartOffset: answer.Offset}
	switch known := slices.Index(w.epochs, found); {
	case answer.Err != nil:
		w.err = fmt.Errorf("asking its leader for its leader epochs: %w", answer.Err)
	case len(w.later) > 0 && found.StartOffset >= w.later[0].StartOffset:
		w.epochs = w.later // The last answer only repeated the question, as for an epoch that is forgotten.
	case found.StartOffset < 0 || answer.Epoch >= w.epoch:
		w.err = fmt.Errorf("its leader does not say where leader epoch %d begins", w.epoch)
	case known >= 0:
		w.epochs = slices.Concat(w.epochs[:known+1], w.later)
	case found.StartOffset <= w.start || answer.Epoch < 0:
		w.epochs = slices.Insert(w.later, 0, found)
	default:
		w.epoch, w.later = answer.Epoch, slices.Insert(w.later, 0, found)
		return true
	}
	return false
}
