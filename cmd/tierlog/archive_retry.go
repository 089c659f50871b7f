package main

import (
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/retry"
)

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
