"""The part of TensorFlow's C API that we call, as cffi reads it.

It is parsed at every start, so it lists only what is used. Enums are plain ints.
"""

_OPAQUE = """
    TF_Status TF_Tensor TF_Library TF_Graph TF_Operation TF_Function
    TF_OperationDescription TF_ImportGraphDefOptions TF_Session TF_SessionOptions
    TF_Server TFE_ContextOptions TFE_Context TFE_Op TFE_TensorHandle
    TFE_CancellationManager TF_DeviceList
"""

DECLARATIONS = "".join(f"typedef struct {n} {n};" for n in _OPAQUE.split()) + """
typedef struct { const void* data; size_t length; void* deallocator; } TF_Buffer;
typedef struct { TF_Operation* oper; int index; } TF_Output;

const char* TF_Version(void);
int madvise(uintptr_t, size_t, int);

TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status*);
int TF_GetCode(TF_Status*);
const char* TF_Message(TF_Status*);

TF_Buffer* TF_NewBuffer(void);
void TF_DeleteBuffer(TF_Buffer*);

TF_Buffer* TF_GetAllOpList(void);
TF_Buffer* TF_GetRegisteredKernelsForOp(const char*, TF_Status*);
TF_Library* TF_LoadLibrary(const char*, TF_Status*);
TF_Library* TF_LoadPluggableDeviceLibrary(const char*, TF_Status*);
TF_Buffer TF_GetOpList(TF_Library*);

size_t TF_DataTypeSize(int);
TF_Tensor* TF_AllocateTensor(int, const int64_t*, int, size_t);
void TF_TensorFromProto(TF_Buffer*, TF_Tensor*, TF_Status*);
TF_Tensor* TF_TensorMaybeMove(TF_Tensor*);
void TF_DeleteTensor(TF_Tensor*);
int TF_NumDims(TF_Tensor*);
int64_t TF_Dim(TF_Tensor*, int);
size_t TF_TensorByteSize(TF_Tensor*);
char* TF_TensorData(TF_Tensor*);
const char* TF_StringGetDataPointer(char*);
size_t TF_StringGetSize(char*);

TF_Graph* TF_NewGraph(void);
void TF_GraphVersions(TF_Graph*, TF_Buffer*, TF_Status*);
void TF_DeleteGraph(TF_Graph*);
TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions*);
void TF_ImportGraphDefOptionsAddInputMapping(
    TF_ImportGraphDefOptions*, const char*, int, TF_Output);
void TF_ImportGraphDefOptionsRemapControlDependency(
    TF_ImportGraphDefOptions*, const char*, TF_Operation*);
void TF_ImportGraphDefOptionsSetValidateColocationConstraints(
    TF_ImportGraphDefOptions*, unsigned char);
void TF_GraphImportGraphDef(
    TF_Graph*, TF_Buffer*, TF_ImportGraphDefOptions*, TF_Status*);
TF_Operation* TF_GraphOperationByName(TF_Graph*, const char*);
int TF_GraphGetTensorNumDims(TF_Graph*, TF_Output, TF_Status*);
void TF_GraphGetTensorShape(TF_Graph*, TF_Output, int64_t*, int, TF_Status*);
void TF_GraphGetOpDef(TF_Graph*, const char*, TF_Buffer*, TF_Status*);
TF_OperationDescription* TF_NewOperation(TF_Graph*, const char*, const char*);
void TF_SetDevice(TF_OperationDescription*, const char*);
void TF_AddInput(TF_OperationDescription*, TF_Output);
void TF_AddInputList(TF_OperationDescription*, TF_Output*, int);
void TF_AddControlInput(TF_OperationDescription*, TF_Operation*);
void TF_SetAttrValueProto(
    TF_OperationDescription*, const char*, const char*, size_t, TF_Status*);
TF_Operation* TF_FinishOperation(TF_OperationDescription*, TF_Status*);
void TF_GraphSetTensorShape(TF_Graph*, TF_Output, const int64_t*, int, TF_Status*);
void TF_SetRequireShapeInferenceFns(TF_Graph*, bool);
void TF_ClearAttr(TF_Graph*, TF_Operation*, const char*, TF_Status*);
TF_Function* TF_FunctionImportFunctionDef(const char*, size_t, TF_Status*);
void TF_GraphCopyFunction(TF_Graph*, TF_Function*, TF_Function*, TF_Status*);
void TF_DeleteFunction(TF_Function*);

TF_SessionOptions* TF_NewSessionOptions(void);
void TF_DeleteSessionOptions(TF_SessionOptions*);
void TF_SetTarget(TF_SessionOptions*, const char*);
void TF_SetConfig(TF_SessionOptions*, const char*, size_t, TF_Status*);
TF_Session* TF_NewSession(TF_Graph*, TF_SessionOptions*, TF_Status*);
void TF_ExtendSession(TF_Session*, TF_Status*);
void TF_CloseSession(TF_Session*, TF_Status*);
void TF_DeleteSession(TF_Session*, TF_Status*);
TF_DeviceList* TF_SessionListDevices(TF_Session*, TF_Status*);
int TF_DeviceListCount(TF_DeviceList*);
const char* TF_DeviceListName(TF_DeviceList*, int, TF_Status*);
void TF_DeleteDeviceList(TF_DeviceList*);
void TF_SessionRun(
    TF_Session*, TF_Buffer*, TF_Output*, TF_Tensor**, int, TF_Output*, TF_Tensor**,
    int, TF_Operation**, int, TF_Buffer*, TF_Status*);

TF_Server* TF_NewServer(const char*, size_t, TF_Status*);
void TF_ServerStart(TF_Server*, TF_Status*);
const char* TF_ServerTarget(TF_Server*);

TFE_ContextOptions* TFE_NewContextOptions(void);
void TFE_DeleteContextOptions(TFE_ContextOptions*);
void TFE_ContextOptionsSetConfig(TFE_ContextOptions*, const char*, size_t, TF_Status*);
TFE_Context* TFE_NewContext(TFE_ContextOptions*, TF_Status*);
void TFE_DeleteContext(TFE_Context*);
void TFE_ContextAddFunctionDef(TFE_Context*, const char*, size_t, TF_Status*);
void TFE_ContextRemoveFunction(TFE_Context*, const char*, TF_Status*);
TFE_TensorHandle* TFE_NewTensorHandle(TF_Tensor*, TF_Status*);
void TFE_DeleteTensorHandle(TFE_TensorHandle*);
int TFE_TensorHandleDataType(TFE_TensorHandle*);
int TFE_TensorHandleNumDims(TFE_TensorHandle*, TF_Status*);
int64_t TFE_TensorHandleDim(TFE_TensorHandle*, int, TF_Status*);
TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle*, TF_Status*);
TFE_Op* TFE_NewOp(TFE_Context*, const char*, TF_Status*);
void TFE_DeleteOp(TFE_Op*);
void TFE_OpReset(TFE_Op*, const char*, const char*, TF_Status*);
void TFE_OpSetDevice(TFE_Op*, const char*, TF_Status*);
void TFE_OpAddInput(TFE_Op*, TFE_TensorHandle*, TF_Status*);
void TFE_OpSetAttrValueProto(TFE_Op*, const char*, const char*, size_t, TF_Status*);
TFE_CancellationManager* TFE_NewCancellationManager(void);
void TFE_CancellationManagerStartCancel(TFE_CancellationManager*);
void TFE_DeleteCancellationManager(TFE_CancellationManager*);
void TFE_OpSetCancellationManager(TFE_Op*, TFE_CancellationManager*, TF_Status*);
void TFE_Execute(TFE_Op*, TFE_TensorHandle**, int*, TF_Status*);
"""
