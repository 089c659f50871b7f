package main

import (
	"math"
	"time"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/internal/setting"
)

// restoreChoice says which part of a topic's archive to restore.
type restoreChoice struct {
	fromTime, untilTime                   time.Time
	fromOffset, untilOffset, resumeBeyond int64
	plain                                 restore.Choice

	set *pflag.FlagSet
}

func (c *restoreChoice) register(flags *pflag.FlagSet) {
	c.set = flags
	flags.Var(setting.Time(&c.fromTime), "from-time", "begin at the first record from this time on; compacted topics stay whole")
	flags.Var(setting.Time(&c.untilTime), "until-time", "end before the batch with the first record from this time on")
	flags.Var(setting.Int(&c.fromOffset, 0, math.MaxInt64), "from-offset", "begin at this offset, in every partition of one topic")
	flags.Var(setting.Int(&c.untilOffset, 0, math.MaxInt64), "until-offset", "end before the batch that contains this offset, in every partition of one topic")
	flags.StringVar(&c.plain.TopicID, "topic-id", "", "restore the history with this topic `id`")
	flags.Var(setting.Int(&c.plain.Superseded, 1, math.MaxInt32), "superseded", "restore this superseded history, as tierlog ls numbers them")
	flags.StringVar(&c.plain.As, "as", "", "restore one topic under this `name`")
	flags.BoolVar(&c.plain.AllowGaps, "allow-gaps", false, "go on although the archive has a gap")
	flags.Var(setting.Int(&c.resumeBeyond, 0, math.MaxInt64), "resume-beyond", "give new records offsets this far past the last that the original topic is known to have used")
}

// eachGiven calls visit for those of its flags that were given, with their words on a command line.
func (c *restoreChoice) eachGiven(visit func(name string, words ...string)) {
	known := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(restoreChoice).register(known)
	known.VisitAll(func(own *pflag.Flag) {
		switch f := c.set.Lookup(own.Name); {
		case !f.Changed:
		case f.Value.String() == f.NoOptDefVal:
			visit(f.Name, "--"+f.Name)
		default:
			visit(f.Name, "--"+f.Name, f.Value.String())
		}
	})
}

// given returns those of its flags that were given, as a command line.
func (c *restoreChoice) given() string {
	var all []string
	c.eachGiven(func(_ string, words ...string) { all = append(all, words...) })
	return shellLine(all...)
}

// sayShared names the flags that the config file or the environment has set, as they may be meant for another command.
func (c *restoreChoice) sayShared(a *app) {
	c.eachGiven(func(name string, words ...string) {
		if origin := a.settings.SharedOrigin(name); origin != "" {
			a.say("%s applies to this restore, because of %s", shellLine(words...), origin)
		}
	})
}

func (c *restoreChoice) choice() (restore.Choice, error) {
	ifGiven := func(flag string, value int64) *int64 {
		if !c.set.Changed(flag) {
			return nil
		}
		return &value
	}
	choice := c.plain
	choice.FromTime, choice.UntilTime = ifGiven("from-time", c.fromTime.UnixMilli()), ifGiven("until-time", c.untilTime.UnixMilli())
	choice.FromOffset, choice.UntilOffset = ifGiven("from-offset", c.fromOffset), ifGiven("until-offset", c.untilOffset)
	choice.ResumeBeyond = ifGiven("resume-beyond", c.resumeBeyond)
	if c.set.Changed("as") {
		if err := logdir.CheckTopicName(choice.As); err != nil {
			return choice, exit.Usagef("--as: %w", err)
		}
	}
	switch err := choice.Check(); {
	case err != nil:
		return choice, exit.Usagef("%w", err)
	case c.set.Changed("topic-id") && choice.TopicID == "":
		return choice, exit.Usagef("--topic-id is empty: leave it out for the current history")
	}
	return choice, nil
}
