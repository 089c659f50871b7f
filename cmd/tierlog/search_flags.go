package main

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/consume"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/recordkeys"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

// searchFlags are the flags of consume that select records.
type searchFlags struct {
	span           tier.TimeSpan
	endOffset      int64
	keys, headers  []string
	encoding, grep string
}

func (f *searchFlags) register(flags *pflag.FlagSet) {
	now := time.Now()
	f.span.Slack = 10 * time.Minute
	flags.Var(setting.TimeOrAge(&f.span.Since, now), "since", "print only records stamped at or after this time, written as for --time, or this long ago, such as 2h")
	flags.Var(setting.TimeOrAge(&f.span.Until, now), "until", "print only records stamped before this time, or this long ago")
	flags.Var(slack{setting.Duration(&f.span.Slack), &f.span.Slack}, "slack", "how much older than the first record of its batch a record may be for --until to find it; all for no limit")
	flags.Var(setting.Int(&f.endOffset, 0, math.MaxInt64), "end-offset", "stop before this `offset`, in each partition")
	flags.StringArrayVar(&f.keys, "key", nil, "print only records with this `key`; if repeated, with any of them")
	registerKeyEncoding(flags, &f.encoding)
	flags.StringArrayVar(&f.headers, "header", nil, "print only records with this header, as `name=value` or just its name; if repeated, with all of them")
	flags.StringVar(&f.grep, "grep", "", "print only records in whose value this `pattern`, a regular expression, is found")
}

// slack is a duration, or "all".
type slack struct {
	pflag.Value
	target *time.Duration
}

func (s slack) Set(text string) error {
	if strings.EqualFold(strings.TrimSpace(text), "all") {
		*s.target = tier.NoSlackLimit
		return nil
	}
	if err := s.Value.Set(text); err != nil {
		return fmt.Errorf("%w, or all", err)
	}
	return nil
}

// apply checks the flags, and sets the options that they stand for.
func (f *searchFlags) apply(settings *setting.Settings, opts *consume.Options) (err error) {
	if err := f.checkBounds(settings, opts); err != nil {
		return err
	}
	if settings.Origin("end-offset") != "" {
		opts.EndOffset = &f.endOffset
	}
	var keys recordkeys.Keys
	if err := keys.AddFlags(f.keys, recordkeys.Encoding(f.encoding)); err != nil {
		return exit.Usagef("%w", err)
	}
	opts.Filter = consume.Filter{Span: f.span, Keys: keys.Bytes}
	for _, text := range f.headers {
		name, value, hasValue := strings.Cut(text, "=")
		if name == "" {
			return exit.Usagef("--header %q has no name: write it as name=value", text)
		}
		opts.Filter.Headers = append(opts.Filter.Headers, record.Header{Key: name})
		if hasValue {
			opts.Filter.Headers[len(opts.Filter.Headers)-1].Value = append([]byte{}, value...)
		}
	}
	if origin := settings.Origin("grep"); origin != "" && f.grep == "" {
		return exit.Usagef("%s is empty, so every record would match: give a pattern, or leave it out", origin)
	} else if origin != "" {
		opts.Filter.Grep, err = regexp.Compile(f.grep)
	}
	if err != nil {
		return exit.Usagef("--grep: %w; put a \\ before a character that is meant as itself", err)
	}
	return nil
}

func (f *searchFlags) checkBounds(settings *setting.Settings, opts *consume.Options) error {
	until := f.span.Until
	for flag, start := range map[string]time.Time{"--since": f.span.Since, "--time": opts.Start.Time} {
		if !until.IsZero() && !until.After(start) {
			return exit.Usagef("--until is %s, which is not after %s, %s: are they swapped? A span ends before --until, and a date alone means its midnight in UTC",
				until.UTC().Format(time.RFC3339), flag, start.UTC().Format(time.RFC3339))
		}
	}
	hasEnd := settings.Origin("end-offset") != ""
	switch {
	case hasEnd && opts.Start.IsPast(f.endOffset):
		return exit.Usagef("--end-offset %d is before --offset", f.endOffset)
	case opts.Follow && (hasEnd || !until.IsZero()):
		return exit.Usagef("--follow never ends, so it does not go with --until or --end-offset")
	case opts.Follow && opts.Sort != consume.Unsorted && settings.Origin("sort") == "--sort":
		return exit.Usagef("--follow prints records as they come, so it does not go with --sort %s", opts.Sort)
	}
	return nil
}

func registerKeyEncoding(flags *pflag.FlagSet, encoding *string) {
	*encoding = string(recordkeys.Text)
	flags.Var(setting.Enum(encoding, string(recordkeys.Text), string(recordkeys.Hex), string(recordkeys.Base64)), "key-encoding", "the `form` in which keys are written: text, hex or base64")
}
