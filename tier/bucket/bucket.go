// Package bucket is the object store that an archive needs. The drivers are in
// the packages below it, so that a program links only the SDK it uses.
//
// ErrNotFound, ErrNotModified and ErrConflict are definite answers. Any other
// error from a write leaves its outcome unknown: the write may have happened,
// and may still happen. Even ErrConflict can come from a retry that conflicts
// with its own first attempt.
package bucket

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"
)

// Bucket is a flat space of objects under one prefix. Keys are relative to that
// prefix and use "/"; no key may be the directory of another. Its methods are
// safe for concurrent use.
type Bucket interface {
	// Get opens an object, or a range of it, in one request.
	Get(ctx context.Context, key string, opts GetOptions) (*Object, error)

	// Put stores size bytes of body, whole or not at all, and returns the new
	// ETag. It reads body concurrently, maybe more than once, in pieces that
	// begin at multiples of ReadUnit. An error from body fails the Put and is
	// wrapped in its result.
	Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts PutOptions) (etag string, err error)

	// List yields the objects whose keys begin with prefix, in no fixed order.
	List(ctx context.Context, prefix string, opts ListOptions) iter.Seq2[Entry, error]

	// Delete removes an object. A missing one is not an error.
	Delete(ctx context.Context, key string) error

	// Uploads yields the unfinished uploads under prefix. MinIO finds
	// them only when prefix is the whole key.
	Uploads(ctx context.Context, prefix string) iter.Seq2[Upload, error]

	// Abort frees an unfinished upload. A missing one is not an error.
	Abort(ctx context.Context, upload Upload) error
}

// ReadUnit is the alignment of Put's reads: each begins at a multiple of it,
// and ends at one or at the end of the body.
const ReadUnit = 256 << 10

// GetOptions narrow a Get. The zero value reads the whole object.
type GetOptions struct {
	// Offset and Length select a range; Length 0 means to the end. A range that
	// extends past the object's end gives ErrRange.
	Offset, Length int64
	// IfNoneMatch gives ErrNotModified while the object has this ETag.
	IfNoneMatch string
}

// Object is the reply to a Get. The caller closes Body.
type Object struct {
	// Body yields exactly Length bytes, or an error.
	Body   io.ReadCloser
	Length int64
	// ETag is opaque, and the same as Put returned.
	ETag string
	// Versioned says that the store keeps this object's bytes, as a noncurrent
	// version, when it is deleted or replaced.
	Versioned bool
}

// PutOptions make a Put conditional. A conditional Put is a single request.
type PutOptions struct {
	// IfAbsent gives ErrConflict if the key exists.
	IfAbsent bool
	// IfMatch gives ErrConflict unless the object has this ETag. Some stores
	// create a missing object regardless, so never delete an object that is updated this way.
	IfMatch string
	// UnquotedETag sends IfMatch without HTTP's quotes, for a store that refuses
	// the standard form. Another store may then ignore the condition, so an
	// archive sets it only after testing it.
	UnquotedETag bool
	// Bulk marks record data, the only objects that get the configured storage
	// class. Metadata is small and read often, and stays in the default class.
	Bulk bool
}

// ListOptions shape a List.
type ListOptions struct {
	// Shallow lists one level: deeper keys come once, as their directory, with
	// a trailing "/". Some stores also list a directory that has become empty.
	Shallow bool
}

// Entry is an object, or with ListOptions.Shallow a directory.
type Entry struct {
	Key     string
	Size    int64
	ModTime time.Time
}

// Upload is an unfinished Put.
type Upload struct {
	Key string
	ID  string
	// Started is zero if the store does not say.
	Started time.Time
}

var (
	// ErrNotFound matches the error for a missing key, but never that for a
	// missing bucket or a refused request.
	ErrNotFound = errors.New("object not found")
	// ErrNotModified matches the answer to a conditional Get of an unchanged object.
	ErrNotModified = errors.New("object not modified")
	// ErrConflict matches the error for a Put whose condition did not hold.
	ErrConflict = errors.New("object was changed by another writer")
	// ErrRange matches the error for a range that reaches past the object's end.
	ErrRange = errors.New("range lies outside the object")
	// ErrDenied matches the error for a request that the credentials do not allow.
	ErrDenied = errors.New("access denied")
	// ErrUnavailable matches the error for a request that may succeed if it is sent
	// again later: the store did not answer, is busy or had an internal error.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrTooLarge matches the error for an object past a limit on its size.
	ErrTooLarge = errors.New("object is too large")
	// ErrUnconditional matches an archive's refusal to write to a store that
	// ignores or rejects the conditions on a Put.
	ErrUnconditional = errors.New("the store does not honour conditional writes")
)
