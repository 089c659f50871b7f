package restore

import (
	"errors"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
)

// Outcome is how one step of a restore went for the chosen topics.
type Outcome struct {
	// Skipped is never nil.
	Skipped []Skipped
	// done has the plans of the topics for which the step did its work.
	done []*Plan
	// deleted names the topics of which Kafka may have deleted restored records.
	deleted []string
}

func newOutcome(done []*Plan, skipped []Skipped) Outcome {
	return Outcome{Skipped: append([]Skipped{}, skipped...), done: done}
}

// Status is the step's exit status.
func (o Outcome) Status() exit.Status {
	skippedFor := func(cause error) bool {
		return slices.ContainsFunc(o.Skipped, func(s Skipped) bool { return errors.Is(s.Err, cause) })
	}
	switch {
	case skippedFor(record.ErrCorrupt):
		return exit.Corrupt
	case len(o.done) == 0 && !skippedFor(ErrHistoryUndecided):
		return exit.Failed
	case o.Shortfall() != "":
		return exit.Partial
	}
	return exit.Done
}

// Shortfall is a line that says why the restore is incomplete, or is empty.
func (o Outcome) Shortfall() string {
	var skipped, cutShort, leftOut []string
	for _, s := range o.Skipped {
		skipped = append(skipped, s.Topic)
	}
	for _, plan := range o.done {
		if plan.CutShort() {
			cutShort = append(cutShort, plan.Name)
		}
		if plan.LeavesOut() {
			leftOut = append(leftOut, plan.Name)
		}
	}
	reasons := ""
	list := func(reason string, topics []string) {
		if len(topics) > 0 {
			reasons += " " + reason + ": " + human.SomeOf(topics) + "."
		}
	}
	list("Skipped", skipped)
	list("Cut short by --until-time", cutShort)
	list("The archive may hold more of", leftOut)
	list("Kafka may have deleted restored records of", o.deleted)
	if reasons == "" {
		return ""
	}
	return "Not all that was chosen is restored." + reasons + "\n"
}
