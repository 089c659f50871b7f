// Package config reads the tierlog command's settings, from its YAML file and its
// TIERLOG_ variables, and opens the archive that they name as the command does.
//
// Load returns the settings of the archive. For the other keys of the same file,
// use ReadFile and the Parse functions. Errors name a setting by its flag, such
// as --archive.
//
// The package links both S3 SDKs. To link only one, pass its driver to tier.Open.
package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// ErrInvalid matches the error for a setting that is missing, wrong or unreadable.
// Trying again cannot fix it.
var ErrInvalid = errors.New("invalid setting")

type invalidError struct{ error }

func (e invalidError) Unwrap() []error { return []error{ErrInvalid, e.error} }

func invalidf(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

// Settings say where an archive is and how to reach it. The comments give the keys.
type Settings struct {
	// Archive (archive) is a directory or s3://bucket/prefix.
	Archive string
	// S3Client (s3-client) is the SDK to use: "aws" or "minio".
	S3Client string
	// S3 has s3-endpoint, s3-region, s3-timeout, s3-sse, s3-sse-kms-key-id,
	// s3-storage-class and s3-part-size. Its Bucket and Prefix are taken from Archive.
	S3 bucket.S3Config
	// Options has cache-bytes, single-writer, s3-retry and archive-compression.
	Options tier.Options
	// Keyring (keyring) is the path of the keyring file. Open reads it, unless Options has a Keyring.
	Keyring string
	// OnWarning, if set, gets the warnings of tier.OpenKeyring.
	OnWarning func(error)
}

// Default returns the settings that apply when nothing else is given.
func Default() Settings {
	return Settings{
		S3Client: "aws",
		S3:       bucket.S3Config{StallTimeout: bucket.DefaultStallTimeout},
		Options:  tier.Options{RetryFor: 30 * time.Second},
	}
}

// Load returns Default, overridden by the YAML file at path and then by environ,
// which has the form of os.Environ. If path is empty, TIERLOG_CONFIG names the
// file, if there is one. An empty value counts as absent, but it is an error if that
// leaves no keyring: an unset shell variable must not turn encryption off.
//
// One file serves every command, so Load ignores keys that Settings does not have.
// Only the command can tell those from misspelled keys.
func Load(path string, environ []string) (Settings, error) {
	entries := Environment(environ)
	for _, e := range entries {
		if e.Name == "config" && path == "" {
			path, _ = e.value.(string)
		}
	}
	if path != "" {
		inFile, err := ReadFile(path)
		if err != nil {
			return Settings{}, invalidError{err}
		}
		entries = append(entries, inFile...)
	}
	s := Default()
	setters := s.setters()
	var emptyKeyring string
	for _, e := range entries {
		set, wanted := setters[e.Name]
		if !wanted {
			continue
		}
		switch values, err := e.Values(); {
		case err != nil:
			return Settings{}, invalidError{err}
		case len(values) > 1:
			return Settings{}, invalidf("%s takes one value, not a list", e.Origin)
		case len(values) == 1:
			if err := set(values[0]); err != nil {
				return Settings{}, invalidf("%s: %q is not valid: %w", e.Origin, values[0], err)
			}
			delete(setters, e.Name) // so that the file does not override the environment
		}
		if e.Name == "keyring" && s.Keyring == "" && emptyKeyring == "" {
			emptyKeyring = e.Origin
		}
	}
	if s.Keyring == "" && emptyKeyring != "" {
		return Settings{}, invalidf("%s is empty: name the keyring file, or leave it out", emptyKeyring)
	}
	return s, nil
}

func (s *Settings) setters() map[string]func(string) error {
	verbatim := func(target *string) func(string) error {
		return func(text string) error { *target = text; return nil }
	}
	choice := func(target *string, choices ...string) func(string) error {
		return setter(target, func(text string) (string, error) { return ParseChoice(text, choices...) })
	}
	return map[string]func(string) error{
		"archive":             verbatim(&s.Archive),
		"s3-client":           choice(&s.S3Client, "aws", "minio"),
		"s3-endpoint":         verbatim(&s.S3.Endpoint),
		"s3-region":           verbatim(&s.S3.Region),
		"s3-timeout":          setter(&s.S3.StallTimeout, ParseDuration),
		"s3-sse":              choice(&s.S3.ServerSideEncryption, "AES256", "aws:kms"),
		"s3-sse-kms-key-id":   verbatim(&s.S3.KMSKeyID),
		"s3-storage-class":    verbatim(&s.S3.StorageClass),
		"s3-part-size":        setter(&s.S3.PartSize, ParseSize),
		"s3-retry":            setter(&s.Options.RetryFor, ParseDuration),
		"keyring":             verbatim(&s.Keyring),
		"archive-compression": choice((*string)(&s.Options.Compression), string(tier.NoCompression), string(tier.Zstd)),
		"cache-bytes":         setter(&s.Options.CacheBytes, ParseSize),
		"single-writer":       setter(&s.Options.SingleWriter, ParseBool),
	}
}

func setter[T any](target *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*target, err = parse(strings.TrimSpace(text))
		return err
	}
}

// Entry is a key of the file or a variable, before its value is parsed.
type Entry struct {
	// Name is that of the flag, such as "log-dir".
	Name string
	// Origin is for messages: "TIERLOG_LOG_DIR" or "tierlog.yaml:3: log-dir".
	Origin string

	value any // a string, or lists and maps of strings
}

// Environment returns the TIERLOG_ variables of environ, which has the form of
// os.Environ. The Name of a variable such as TIERLOG_log-dir is empty: only
// capitals and underscores spell a setting.
func Environment(environ []string) (entries []Entry) {
	for _, assignment := range environ {
		variable, text, _ := strings.Cut(assignment, "=")
		if rest, ok := strings.CutPrefix(variable, "TIERLOG_"); ok {
			e := Entry{Origin: variable, value: text}
			if rest == strings.ToUpper(rest) && !strings.Contains(rest, "-") {
				e.Name = strings.ToLower(strings.ReplaceAll(rest, "_", "-"))
			}
			entries = append(entries, e)
		}
	}
	return entries
}
