package main

import (
	"errors"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/restore"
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
	o := restoreOutcome{skipped: skipped}
	for _, plan := range plans {
		o.add(plan)
	}
	return o
}

// add counts a topic that the step did its work for.
func (o *restoreOutcome) add(plan *restore.Plan) {
	o.done++
	if plan.CutShort() {
		o.cutShort = append(o.cutShort, plan.Name)
	}
	if plan.LeavesOut() {
		o.leftOut = append(o.leftOut, plan.Name)
	}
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
	var skipped []string
	for _, s := range o.skipped {
		skipped = append(skipped, s.Topic)
	}
	reasons := ""
	list := func(reason string, topics []string) {
		if len(topics) > 0 {
			reasons += " " + reason + ": " + human.SomeOf(topics) + "."
		}
	}
	list("Skipped", skipped)
	list("Cut short by --until-time", o.cutShort)
	list("The archive may hold more of", o.leftOut)
	list("Kafka may have deleted restored records of", o.deleted)
	if reasons == "" {
		return ""
	}
	return "Not all that was chosen is restored." + reasons + "\n"
}

func (a *app) saySkipped(skipped []restore.Skipped) {
	for _, s := range skipped {
		a.say("skipped %s: %s", s.Topic, s.Reason)
	}
}
