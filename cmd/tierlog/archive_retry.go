package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/retry"
	"github.com/tierlog/tierlog/tier/bucket"
)

// registerRetry adds --s3-retry, unless the command must learn of a failure at once.
func (f *archiveFlags) registerRetry(flags *pflag.FlagSet) {
	switch flags.Name() {
	case "serve": // its clients retry, and need a prompt answer
	case "sidecar": // it reports an outage, and has a backoff of its own
	case "bench": // a wait would pass for the store's speed
	default:
		f.retryFor = 30 * time.Second
		flags.Var(config.Duration(&f.retryFor), "s3-retry", "keep trying for this long while the store is down or busy; 0s to fail at once")
	}
}

// remoteBucket is a driver whose failures may pass. A directory is not one.
type remoteBucket interface {
	Temporary(err error) bool
}

// withRetries wraps b, which is the driver under any layers.
func (f *archiveFlags) withRetries(a *app, driver, b bucket.Bucket) bucket.Bucket {
	remote, isRemote := driver.(remoteBucket)
	if !isRemote || f.retryFor == 0 {
		return b
	}
	limit := "for up to " + f.retryFor.String() + " (--s3-retry)"
	if f.retryFor == retry.Forever {
		limit = "until it answers"
	}
	return retry.Bucket(b, retry.Options{For: f.retryFor, Temporary: remote.Temporary, OnWait: func(err error) {
		a.say("waiting for the store %s: %v", limit, err)
	}})
}
