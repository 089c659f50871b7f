// Package compat holds data written by an earlier release, and tests that the
// current code can open it, read it and append to it.
//
// Never regenerate a file in testdata, or change what the tests expect of it. If
// a test here fails, users' data has become unreadable: fix the code. Add a new
// file and new expectations for each format version.
package compat
