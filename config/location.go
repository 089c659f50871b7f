package config

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Location is where an archive is: a directory, or else an S3 bucket and a prefix.
type Location struct {
	Dir            string
	Bucket, Prefix string
}

// ParseLocation reads a path, a file:// URL or s3://bucket/prefix.
func ParseLocation(text string) (Location, error) {
	const forms = "use a directory or s3://bucket/prefix"
	scheme, rest, _ := strings.Cut(text, ":")
	authority, prefix, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "/")
	switch {
	case text == "":
		return Location{}, invalidf("--archive is required: %s", forms)
	case text != strings.TrimSpace(text):
		return Location{}, invalidf("--archive begins or ends with white space: remove it")
	case strings.HasPrefix(text, "~"):
		return Location{}, invalidf("--archive %s: only a shell expands ~, so write the whole path", text)
	case strings.ContainsAny(text[:1], `"'$`):
		return Location{}, invalidf("--archive begins with %s, and only a shell removes quotes and expands variables: write the place itself, or put ./ before a directory of that name", text[:1])
	case !regexp.MustCompile(`^(?i)([a-z][a-z0-9+.-]*:/|s3:|file:|s3//)`).MatchString(text):
		return Location{Dir: text}, nil
	case strings.Contains(authority, "@"), strings.Contains(authority, ":") && strings.Contains(prefix, "@"):
		return Location{}, invalidf("--archive must not hold credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case strings.EqualFold(scheme, "s3") && strings.HasPrefix(rest, "//"):
		// As for the AWS CLI, the prefix is literal: %, ? and # mean nothing.
		return Location{Bucket: authority, Prefix: prefix}, nil
	case strings.EqualFold(scheme, "file"):
		u, err := url.Parse(text)
		if err != nil || u.Path == "" || (u.Host != "" && u.Host != "localhost") || strings.ContainsAny(text, "?#") {
			return Location{}, invalidf("--archive %s is not a local file URL: write file:///whole/path, or just the path", text)
		}
		return Location{Dir: u.Path}, nil
	case strings.EqualFold(scheme, "http"), strings.EqualFold(scheme, "https"):
		return Location{}, invalidf("--archive is a web address: give the server as --s3-endpoint, and the archive as s3://bucket/prefix")
	}
	return Location{}, invalidf("--archive %s is not understood: %s", text, forms)
}

// CheckOutside refuses an archive directory inside one of a broker's log directories.
// The broker would not start, and one disk failure would destroy both copies.
func (s Settings) CheckOutside(logDirs []string) error {
	place, err := ParseLocation(s.Archive)
	if err != nil || place.Dir == "" {
		return err
	}
	inside := func(logDir string) error {
		return invalidf("--archive %s is inside the log directory %s, which only the broker may use: choose a place outside it", s.Archive, logDir)
	}
	dir, err := filepath.Abs(place.Dir)
	if err != nil {
		return err
	}
	for _, logDir := range logDirs { // compared by name, as they may not exist yet
		if abs, err := filepath.Abs(logDir); err == nil && strings.HasPrefix(dir+"/", abs+"/") {
			return inside(logDir)
		}
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil { // the archive may not exist yet
			dir = resolved
		}
		for _, logDir := range logDirs {
			if sameFile(dir, logDir) {
				return inside(logDir)
			}
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
