/* `own`: a weakref finalizer that is C from end to end. Part of the source that cffi generates. */
#include "gpuevent.h"

static PyObject *pointer_type; /* cffi's `void *`. */
static PyObject *last_error;   /* Returns the exception for the calling thread's latest error. */

static PyObject *finalize(PyObject *address, PyObject *weak_reference) {
    gev_release(PyLong_AsVoidPtr(address));
    Py_DECREF(weak_reference); /* The reference that `own` kept. */
    return Py_NewRef(Py_None); /* In newer headers Py_RETURN_NONE is wrong for older Pythons. */
}

static PyMethodDef finalize_definition = {"finalize", finalize, METH_O, NULL};

static PyObject *raise_last_error(void) {
    PyObject *error = PyErr_Occurred() ? NULL : PyObject_CallNoArgs(last_error);
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static PyObject *own(PyObject *module, PyObject *handle) {
    (void)module;
    void *object = _cffi_to_c_pointer(handle, (struct _cffi_ctypedescr *)pointer_type);
    if (!object) return raise_last_error();
    PyObject *address = PyLong_FromVoidPtr(object);
    PyObject *callback = address ? PyCFunction_NewEx(&finalize_definition, address, NULL) : NULL;
    PyObject *weak_reference = callback ? PyWeakref_NewRef(handle, callback) : NULL;
    Py_XDECREF(address);
    Py_XDECREF(callback);
    if (weak_reference) return Py_NewRef(handle);
    gev_release(object);
    return NULL;
}

static PyMethodDef functions[] = {{"own", own, METH_O, NULL}, {NULL, NULL, 0, NULL}};

/* Gives the module its `own`. Python has set the two attributes that this needs. */
static int add_own(void) {
    PyObject *module = PyImport_ImportModule("gpuevent._cffi");
    int added = module && (pointer_type = PyObject_GetAttrString(module, "pointer_type")) &&
                (last_error = PyObject_GetAttrString(module, "last_error")) &&
                !PyModule_AddFunctions(module, functions);
    Py_XDECREF(module);
    PyErr_Clear();
    return added;
}
