package main

import (
	"context"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

// bufferedGCPercent is for a command whose memory is mostly large buffers. By default the heap would grow to twice their size.
const bufferedGCPercent = 25

// archiveFlags say where the archive is and how to reach it.
type archiveFlags struct {
	config.Settings
	// noRetry, if set before the flags are registered, leaves out --s3-retry.
	noRetry bool
	// noRecords, set likewise, is for a command that reads no record. It accepts --keyring, and never opens the file.
	noRecords bool
	// parallel is --parallel, if the command offloads.
	parallel *int
}

// boundedReadAhead keeps a command within the memory that the manual states for it, however fast it reads.
const boundedReadAhead = 96 << 20

// register adds the flags of a command that only reads the archive.
func (f *archiveFlags) register(flags *pflag.FlagSet) {
	defaults := config.Default()
	f.S3Client, f.S3 = defaults.S3Client, defaults.S3
	flags.StringVar(&f.Archive, "archive", "", "the archive's `location`: a directory, or s3://bucket/prefix")
	flags.StringVar(&f.S3.Endpoint, "s3-endpoint", "", "`URL` of an S3-compatible store (default as for the AWS CLI)")
	flags.Var(setting.Enum(&f.S3Client, "aws", "minio"), "s3-client", "the `SDK` to use: aws or minio")
	flags.StringVar(&f.S3.Region, "s3-region", "", "the bucket's `region` (default as for the AWS CLI)")
	flags.Var(setting.Duration(&f.S3.StallTimeout), "s3-timeout", "give up on a request that makes no progress for this long")
	f.registerKeyring(flags)
	if !f.noRetry {
		f.Options.RetryFor = defaults.Options.RetryFor
		flags.Var(setting.Duration(&f.Options.RetryFor), "s3-retry", "keep trying for this long while the store is down or busy; 0s to fail at once")
	}
}

func (f *archiveFlags) registerKeyring(flags *pflag.FlagSet) {
	flags.StringVar(&f.Keyring, "keyring", "", "the `file` of keys, from tierlog keys new, that encrypt the archive's records")
	flags.Lookup("keyring").Hidden = f.noRecords
}

// registerPacking adds the flags of a command that writes extents.
func (f *archiveFlags) registerPacking(flags *pflag.FlagSet) {
	f.registerWriter(flags)
	compression := setting.Enum((*string)(&f.Options.Compression), string(tier.NoCompression), string(tier.Zstd))
	flags.Var(compression, "archive-compression", "the `codec` for the extents that are written: none or zstd (default none, and a rewritten extent stays as it was)")
}

// registerWriter adds the flags of a command that changes the archive.
func (f *archiveFlags) registerWriter(flags *pflag.FlagSet) {
	f.register(flags)
	flags.Var(setting.Enum(&f.S3.ServerSideEncryption, "AES256", "aws:kms"), "s3-sse", "server-side `encryption`: AES256 or aws:kms (default the bucket's)")
	flags.StringVar(&f.S3.KMSKeyID, "s3-sse-kms-key-id", "", "the KMS `key` for --s3-sse aws:kms")
	flags.StringVar(&f.S3.StorageClass, "s3-storage-class", "", "storage `class` for record data, such as STANDARD_IA")
	flags.Var(setting.Size(&f.S3.PartSize), "s3-part-size", "upload larger objects in parts of this size; 0 for 16MiB to 64MiB, by the object's size")
	flags.BoolVar(&f.Options.SingleWriter, "single-writer", false, "allow a store without conditional writes; a second writer can then lose records")
}

func (f *archiveFlags) registerParallel(flags *pflag.FlagSet, parallel *int) {
	*parallel, f.parallel = tier.DefaultParallel, parallel
	flags.Var(setting.Int(parallel, 1, 1024), "parallel", "how many uploads, and parts of uploads, run at once; an upload of more than 16MiB counts as four")
}

// resolve returns the settings to open the archive with.
func (f *archiveFlags) resolve(a *app) (config.Settings, error) {
	s := f.Settings
	// A forgotten s3:// must not leave the only copy on the broker's own disk.
	if place, _ := config.ParseLocation(s.Archive); place.Dir != "" && s.S3.Endpoint != "" && a.settings.SharedOrigin("s3-endpoint") == "" {
		return s, exit.Usagef("--s3-endpoint is given, but --archive %s is a directory: write it as s3://bucket/prefix", s.Archive)
	}
	if f.noRecords {
		s.Keyring = ""
	} else if err := f.checkKeyringFlag(a); err != nil {
		return s, err
	}
	if s.OnWarning == nil {
		s.OnWarning = a.warn
	}
	if f.parallel != nil {
		s.S3.Concurrency = *f.parallel
	}
	limit := "for up to " + s.Options.RetryFor.String() + " (--s3-retry)"
	if s.Options.RetryFor == tier.RetryForever {
		limit = "until it answers"
	}
	s.Options.OnRetry = func(err error) { a.say("waiting for the store %s: %v", limit, err) }
	return s, nil
}

// checkKeyringFlag refuses an empty --keyring: an unset shell variable must not turn encryption off.
func (f *archiveFlags) checkKeyringFlag(a *app) error {
	if origin := a.settings.EmptyOrigin("keyring"); origin != "" && strings.TrimSpace(f.Keyring) == "" {
		return exit.Usagef("%s is empty: name the keyring file, or leave it out", origin)
	}
	if strings.HasPrefix(f.Keyring, "~") {
		return exit.Usagef("--keyring %s: only a shell expands ~, so write the whole path", f.Keyring)
	}
	return nil
}

// openKeyring is for a command that may have no archive. It returns nil if no keyring is named.
func (f *archiveFlags) openKeyring(a *app) (*tier.Keyring, error) {
	if err := f.checkKeyringFlag(a); err != nil {
		return nil, err
	}
	f.OnWarning = a.warn
	return f.OpenKeyring()
}

func (f *archiveFlags) open(ctx context.Context, a *app, layers ...config.Layer) (*tier.Archive, error) {
	s, err := f.resolve(a)
	if err != nil {
		return nil, err
	}
	return s.Open(ctx, layers...)
}

func (f *archiveFlags) openExisting(ctx context.Context, a *app, layers ...config.Layer) (*tier.Archive, error) {
	s, err := f.resolve(a)
	if err != nil {
		return nil, err
	}
	return s.OpenExisting(ctx, layers...)
}

func (f *archiveFlags) checkOutside(logDirs []string) error { return f.CheckOutside(logDirs) }
