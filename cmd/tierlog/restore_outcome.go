package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/cmd/internal/restore"
	"github.com/tierlog/tierlog/engine/record"
)

// restoreOutcome is how a step of a restore went for the chosen topics.
type restoreOutcome struct {
	// done counts the topics that the step did its work for.
	done    int
	skipped []restore.Skipped
	// cutShort names those of them that --until-time leaves too many older records out of.
	cutShort []string
	// leftOut names those whose plan may lack chosen records that are in the bucket.
	leftOut []string
	// deleted names those of which Kafka may have deleted restored records again.
	deleted []string
}

func newRestoreOutcome(plans []*restore.Plan, skipped []restore.Skipped) restoreOutcome {
	o := restoreOutcome{done: len(plans), skipped: skipped}
	for _, plan := range plans {
		if plan.CutShort() {
			o.cutShort = append(o.cutShort, plan.Name)
		}
		if plan.LeavesOut() {
			o.leftOut = append(o.leftOut, plan.Name)
		}
	}
	return o
}

func (o restoreOutcome) status() exitStatus {
	skippedFor := func(cause error) bool {
		return slices.ContainsFunc(o.skipped, func(s restore.Skipped) bool { return errors.Is(s.Err, cause) })
	}
	switch {
	case skippedFor(record.ErrCorrupt):
		return exitCorrupt
	case o.done == 0 && !skippedFor(restore.ErrHistoryUndecided):
		return exitFailed
	case o.shortfall() != "":
		return exitPartial
	}
	return exitDone
}

// shortfall is a line that names what keeps the restore from being complete, or is empty.
func (o restoreOutcome) shortfall() string {
	var parts, names []string
	for _, skipped := range o.skipped {
		names = append(names, skipped.Topic)
	}
	if len(names) > 0 {
		parts = append(parts, "Skipped: "+someOf(names)+".")
	}
	if len(o.cutShort) > 0 {
		parts = append(parts, "Cut short by --until-time: "+someOf(o.cutShort)+".")
	}
	if len(o.leftOut) > 0 {
		parts = append(parts, "The archive may hold more of: "+someOf(o.leftOut)+".")
	}
	if len(o.deleted) > 0 {
		parts = append(parts, "Kafka may have deleted restored records of: "+someOf(o.deleted)+".")
	}
	if len(parts) == 0 {
		return ""
	}
	return "Not all that was chosen is restored. " + strings.Join(parts, " ") + "\n"
}

func (a *app) saySkipped(skipped []restore.Skipped) {
	for _, s := range skipped {
		a.say("skipped %s: %s", s.Topic, s.Reason)
	}
}
